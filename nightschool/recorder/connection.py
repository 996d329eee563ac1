"""A recorder's connection. Importing this module imports psycopg, which takes a tenth of a second."""

import time
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

ANSWER_SECONDS = 30.0

StoreError = psycopg.Error


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """Gives up on a store that stops answering, which would otherwise hold the thread for ever."""

    deadline: float | None = None
    idle_since = 0.0

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        left = ANSWER_SECONDS if self.deadline is None else max(self.deadline - time.monotonic(), 0.001)
        return super().wait(gen, min(interval, left), timeout or left)


def is_refusal(error: BaseException | None) -> bool:
    """Whether the store has said that this login may not do that, as it would on any connection."""
    return isinstance(error, psycopg.errors.InsufficientPrivilege)


def explained(error: BaseException) -> str:
    """The cause and the next step. The driver's own message is left out: it may quote the URL, password and all."""
    if isinstance(error, psycopg.Error) and is_refusal(error):
        return f"the store refused ({error.diag.message_primary}); see `nightschool logins list`"
    if isinstance(error, psycopg.OperationalError) and "authentication failed" in str(error):
        return "the store refused the name or password in NIGHTSCHOOL_DATABASE_URL, which may have been rotated"
    failed = "the store failed" if getattr(error, "sqlstate", None) else "cannot connect to the store"
    return f"{failed} ({type(error).__name__}); run `nightschool doctor`"


def connect(url: str | None) -> Connection:
    if url is None:
        raise psycopg.OperationalError("the embedded store has just stopped")
    # Without keepalives a firewall forgets an idle connection, and the next query waits out its whole deadline.
    options: dict[str, Any] = {"connect_timeout": 5, "keepalives_idle": 30, "application_name": "nightschool-recorder"}
    options |= conninfo_to_dict(url) | {"client_encoding": "utf8"}
    # No prepared statements: they are state on the connection, which a transaction pooler would lose.
    return Connection.connect(autocommit=True, prepare_threshold=None, **options)
