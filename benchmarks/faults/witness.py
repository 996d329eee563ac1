"""What one process was told had been recorded, kept apart from the spool.

It is a memory map of a file, so it survives SIGKILL and no limit on file sizes touches it. After a count of
acknowledged events, each line is `STATE KIND TIME KEY`. A line is written before its call, and its state is set after.
"""

import mmap
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

IN_DOUBT, ACKNOWLEDGED, REFUSED, NOTE = "?+-#"

_COUNT = struct.Struct("<Q")
_BYTES = 1 << 28  # The file is sparse.


class Entry(NamedTuple):
    state: str
    kind: str
    at: float  # On the monotonic clock, which all processes share.
    key: str


class Witness:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        self._map.seek(_COUNT.size)
        self._lock = threading.Lock()
        self.count = 0

    def expect(self, kind: str, key: str, state: str = IN_DOUBT) -> int:
        with self._lock:
            line = self._map.tell()
            self._map.write(f"{state} {kind} {time.monotonic():.3f} {key}\n".encode())
        return line

    def acknowledge(self, *lines: int) -> None:
        for line in lines:
            self._map[line] = ord(ACKNOWLEDGED)
        self.count += len(lines)
        self._map[: _COUNT.size] = _COUNT.pack(self.count)

    def rule_out(self, *lines: int) -> None:
        for line in lines:
            self._map[line] = ord(REFUSED)

    def note(self, kind: str, text: str) -> None:
        self.expect(kind, " ".join(text.split()), NOTE)


def create(path: Path) -> Path:
    with path.open("xb") as file:
        file.truncate(_BYTES)
    return path


def acknowledged(path: Path) -> int:
    with path.open("rb") as file:
        return _COUNT.unpack(file.read(_COUNT.size))[0]


def entries(path: Path) -> Iterator[Entry]:
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        text = data[_COUNT.size : data.find(b"\0", _COUNT.size)].decode()
    # A line that a kill cut short has no end, and its call never began.
    for line in text.split("\n")[:-1]:
        state, kind, at, key = line.split(" ", 3)
        yield Entry(state, kind, float(at), key)
