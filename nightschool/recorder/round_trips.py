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


class RoundTrips:
    """Callers in parallel each get a connection, and one is kept for the next call."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._idle: list[Connection] = []

    def query(self, sql: LiteralString, parameters: Sequence[object], timeout: float) -> list[tuple[Any, ...]]:
        """Return the rows, or raise StoreUnavailable. The query may be sent twice, so it must be idempotent."""
        deadline = time.monotonic() + timeout
        with suppress(IndexError, StoreUnavailable):  # None is kept, or the server has closed it meanwhile.
            return self._run(self._idle.pop(), sql, parameters, deadline)
        return self._run(self._connect(deadline), sql, parameters, deadline)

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
                raise StoreUnavailable(f"the store failed ({type(error).__name__})") from error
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
        threading.Thread(target=connect, name="nightschool-connect", daemon=True).start()
        if not wait([attempt], max(deadline - time.monotonic(), 0.0)).done:
            attempt.add_done_callback(lambda late: None if late.exception() else self._keep(late.result()))
            raise StoreUnavailable("the store did not answer in time")
        if error := attempt.exception():
            # The driver's message may quote the URL, password and all.
            raise StoreUnavailable(f"cannot connect to the store ({type(error).__name__}); run `nightschool doctor`")
        return attempt.result()

    def _keep(self, store: "Connection") -> None:
        if self._idle:
            store.close()
        else:
            self._idle.append(store)
