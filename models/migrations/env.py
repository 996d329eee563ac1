"""Alembic's entry point. `models.schema` passes in a connection whose transaction holds the migration lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="nightschool")
with context.begin_transaction():
    context.run_migrations()
