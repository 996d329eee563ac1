"""Queries that a caller waits for, each until a deadline. They do not queue behind the shipping thread."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any, LiteralString

from nightschool.exceptions import StoreUnavailable
from nightschool.home import Home
from nightschool.recorder.courier import importing

if TYPE_CHECKING:
    from nightschool.recorder.connection import Connection

MAX_CONNECTIONS = 4

_TOO_LATE = "the store did not answer in time"


def seconds_until(deadline: float) -> float:
    """The time left on the monotonic clock, within what a lock can be asked to wait."""
    return min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)


class RoundTrips:
    """A few connections, opened as callers overlap and then kept. Further callers wait for their turn."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._idle: list[Connection] = []
        self._turns = threading.Semaphore(MAX_CONNECTIONS)

    def query(self, sql: LiteralString, parameters: Sequence[object], timeout: float) -> list[tuple[Any, ...]]:
        """Return the rows, or raise StoreUnavailable. The query may be sent twice, so it must be idempotent."""
        deadline = time.monotonic() + timeout
        if not self._turns.acquire(timeout=seconds_until(deadline)):
            raise StoreUnavailable(_TOO_LATE)
        try:
            with suppress(IndexError, StoreUnavailable):  # None is kept, or the server has closed it meanwhile.
                return self._run(self._idle.pop(), sql, parameters, deadline)
            return self._run(self._connect(deadline), sql, parameters, deadline)
        finally:
            self._turns.release()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _run(
        self, store: "Connection", sql: LiteralString, parameters: Sequence[object], deadline: float
    ) -> list[tuple[Any, ...]]:
        store.deadline = deadline
        try:
            rows = store.execute(sql, parameters).fetchall()
        except BaseException as error:
            store.close()
            if isinstance(error, store.Error):
                cause = f"the store failed ({type(error).__name__}); run `nightschool doctor`"
                raise StoreUnavailable(cause if seconds_until(deadline) else _TOO_LATE) from error
            raise
        self._keep(store)
        return rows

    def _connect(self, deadline: float) -> "Connection":
        """Connect on another thread, because neither a name lookup nor an import can be given a deadline."""
        attempt: Future[Connection] = Future()

        def connect() -> None:
            try:
                with importing:
                    from nightschool.recorder import connection
                attempt.set_result(connection.connect(self._home.store_url()))
            except Exception as error:
                attempt.set_exception(error)

        if self._home.store_url() is None:
            raise StoreUnavailable("the embedded store is not running; start it with `nightschool up`")
        if not seconds_until(deadline):
            raise StoreUnavailable(_TOO_LATE)
        try:
            threading.Thread(target=connect, name="nightschool-connect", daemon=True).start()
        except RuntimeError:
            raise StoreUnavailable("cannot connect to the store, because no thread can be started") from None
        if not wait([attempt], seconds_until(deadline)).done:
            attempt.add_done_callback(lambda late: None if late.exception() else self._keep(late.result()))
            raise StoreUnavailable(_TOO_LATE)
        if error := attempt.exception():
            # The driver's message may quote the URL, password and all.
            raise StoreUnavailable(f"cannot connect to the store ({type(error).__name__}); run `nightschool doctor`")
        return attempt.result()

    def _keep(self, store: "Connection") -> None:
        if len(self._idle) >= MAX_CONNECTIONS:
            store.close()
        else:
            self._idle.append(store)
