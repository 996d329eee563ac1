"""Adapters for agent frameworks. Each framework's module needs the extra of its own name."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"this adapter needs the {extra} extra ({error}). In a checkout, run: pip install '.[{extra}]'"
        ) from None
