"""Checking the store's schema version and bringing it up to date."""

from pathlib import Path

from nightschool.exceptions import NightschoolError
from nightschool.models.store import Store, lock

_MIGRATIONS = Path(__file__).with_name("migrations")
OLDEST_POSTGRES = 15

# Revisions are read from file names such as r0001_spine.py, because importing Alembic costs half a second.
HEAD = max(path.name[1:5] for path in (_MIGRATIONS / "versions").glob("r*.py"))


def version(store: Store) -> str | None:
    """The store's revision, or None if it is empty. A newer one than this release knows is refused."""
    if not store.execute("SELECT to_regclass('nightschool.alembic_version') AS found").fetchall()[0].found:
        return None
    found: str = store.execute("SELECT version_num FROM nightschool.alembic_version").fetchall()[0].version_num
    if found > HEAD:
        raise NightschoolError(f"the store has schema {found} and this release knows {HEAD}; upgrade Nightschool")
    return found


def migrate(store: Store) -> None:
    """Apply the missing migrations in one transaction, one process at a time."""
    if version(store) == HEAD:
        return
    _check_server(store)
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.exc import DBAPIError

    def second_connection() -> Store:
        return Store.connect(store.info.dsn, password=store.info.password or None, prepare_threshold=None)

    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    engine = create_engine("postgresql+psycopg://", creator=second_connection, poolclass=NullPool)
    try:
        with store.transaction():
            lock(store, "migrate")
            with engine.begin() as connection:
                connection.exec_driver_sql("CREATE SCHEMA IF NOT EXISTS nightschool")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
    except DBAPIError as error:
        raise error.orig or error from None


def _check_server(store: Store) -> None:
    if (major := store.info.server_version // 10_000) < OLDEST_POSTGRES:
        raise NightschoolError(f"the store runs PostgreSQL {major}; Nightschool needs {OLDEST_POSTGRES} or later")
    if (encoding := store.info.parameter_status("server_encoding")) != "UTF8":
        raise NightschoolError(f"the database is encoded in {encoding}; create one with ENCODING 'UTF8'")
