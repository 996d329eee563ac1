"""The store: tables, migrations, named queries and settings."""
