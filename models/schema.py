"""Bringing the store's schema up to date while agents use it."""

import random
import time

from psycopg.errors import DeadlockDetected, LockNotAvailable

from nightschool.exceptions import NightschoolError, StoreUnavailable
from nightschool.models.store import HEAD as HEAD
from nightschool.models.store import MIGRATIONS, Store, lock
from nightschool.models.store import version as version

OLDEST_POSTGRES = 15
PATIENCE_SECONDS = 600.0

# Whoever asks for a table after a migration has queues behind it, so this is how long a migration can hold agents up.
_LOCK_WAIT = "100ms"
_LONGEST_PAUSE_SECONDS = 2.0


def migrate(store: Store) -> None:
    """Apply the missing migrations in one transaction, one process at a time. If a table is busy, start again."""
    give_up_at, pause = time.monotonic() + PATIENCE_SECONDS, 0.25
    while version(store) != HEAD:
        _check_server(store)
        try:
            _upgrade(store)
        except (LockNotAvailable, DeadlockDetected):
            if time.monotonic() > give_up_at:
                raise StoreUnavailable(
                    f"cannot migrate the store: its tables stayed busy for {PATIENCE_SECONDS:g} s, and nothing has "
                    "changed; end the long transaction that pg_stat_activity shows, and try again"
                ) from None
            time.sleep(pause * random.uniform(1, 2))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _upgrade(store: Store) -> None:
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.exc import DBAPIError

    def second_connection() -> Store:
        return Store.connect(store.info.dsn, password=store.info.password or None, prepare_threshold=None)

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    engine = create_engine("postgresql+psycopg://", creator=second_connection, poolclass=NullPool)
    try:
        with store.transaction():
            lock(store, "migrate")
            if version(store) == HEAD:  # Whoever had the lock has done it.
                return
            with engine.begin() as connection:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'")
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
