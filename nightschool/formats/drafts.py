"""Replacing a file in one step, so that a reader finds the old one or the new one and never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft beside `path`, for its owner alone, which takes its place unless the block raises."""
    draft = path.with_name(os.urandom(16).hex())
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
