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

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        left = ANSWER_SECONDS if self.deadline is None else max(self.deadline - time.monotonic(), 0.001)
        return super().wait(gen, min(interval, left), timeout or left)


def connect(url: str | None) -> Connection:
    if url is None:
        raise psycopg.OperationalError("the embedded store has just stopped")
    # Without keepalives a firewall forgets an idle connection, and the next query waits out its whole deadline.
    options: dict[str, Any] = {"connect_timeout": 5, "keepalives_idle": 30, "application_name": "nightschool-recorder"}
    options |= conninfo_to_dict(url) | {"client_encoding": "utf8"}
    # No prepared statements: they are state on the connection, which a transaction pooler would lose.
    return Connection.connect(autocommit=True, prepare_threshold=None, **options)
