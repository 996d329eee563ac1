"""The store's tables as Postgres lists them, for work that must reach every one: backups, and forgetting."""

from graphlib import TopologicalSorter

from psycopg.sql import Identifier

from nightschool.models.store import Store


def tables(store: Store) -> dict[str, list[str]]:
    """Each table's columns. A table comes after those that it refers to."""
    rows = store.execute(
        """SELECT relname AS name,
                  ARRAY(SELECT attname::text FROM pg_attribute
                        WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                        ORDER BY attnum) AS columns,
                  ARRAY(SELECT other.relname::text FROM pg_constraint JOIN pg_class other ON other.oid = confrelid
                        WHERE conrelid = t.oid AND other.oid <> t.oid) AS refers_to
           FROM pg_class t
           WHERE relnamespace = 'nightschool'::regnamespace AND relkind = 'r' AND relname <> 'alembic_version'
           ORDER BY relname"""
    ).fetchall()
    columns = {row.name: row.columns for row in rows}
    return {name: columns[name] for name in TopologicalSorter({row.name: row.refers_to for row in rows}).static_order()}


def qualified(table: str) -> Identifier:
    return Identifier("nightschool", table)
