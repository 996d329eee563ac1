import importlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine

from nightschool.exceptions import NightschoolError
from nightschool.models import schema
from nightschool.models.store import connect
from nightschool.models.tables import Table
from tests.harness import ROOT, cli, invoke


def test_the_migrations_produce_the_declared_tables(home):
    for path in (ROOT / "models").glob("*tables.py"):
        importlib.import_module(f"nightschool.models.{path.stem}")
    url = f"{home.outside_url}&options=-csearch_path%3Dpublic"
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url), poolclass=NullPool)
    options = {"include_schemas": True, "version_table_schema": "nightschool"}
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), Table.metadata) == []


def test_several_commands_may_meet_an_empty_database_at_once(bare_home, new_database):
    home = replace(bare_home, outside_url=new_database("template0"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: cli("wm", "status", env=home.environment()), range(3)))
    with connect(home) as store:
        assert schema.version(store) == schema.HEAD
        assert store.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_a_newer_schema_is_refused_by_name(store):
    store.execute("UPDATE nightschool.alembic_version SET version_num = '9999'")
    with pytest.raises(NightschoolError, match=r"schema 9999 .* upgrade Nightschool"):
        invoke("wm", "status")
