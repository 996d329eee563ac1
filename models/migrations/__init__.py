"""Alembic migrations. Each revision runs the SQL file of the same name."""
