"""What the recorder's `with` blocks share."""

from concurrent.futures import CancelledError
from types import TracebackType
from typing import Self

from nightschool.exceptions import Refusal


def is_failure(error: BaseException | None) -> bool:
    """Cancellation, an interrupt and a guard's refusal say nothing about the agent or its tools."""
    return isinstance(error, Exception) and not isinstance(error, CancelledError | Refusal)


class Block:
    """A `with` block that also works as `async with`. Entering and leaving never wait, so the two are the same."""

    def __enter__(self) -> Self:
        self._begin()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._end(error)

    def _begin(self) -> None:
        raise NotImplementedError

    def _end(self, error: BaseException | None) -> None:
        raise NotImplementedError
