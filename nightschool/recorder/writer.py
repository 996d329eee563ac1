"""Appending one project's events to the spool, or to memory when the disk will not take them."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from nightschool.formats import events
from nightschool.formats.spool import MAX_EVENT, FileSegment, Segment, frame, segment_sizes
from nightschool.home import Home
from nightschool.recorder.containment import warn_once

SPOOL_LIMIT = 1 << 30
MEMORY_LIMIT = 1 << 25

_FILE_BYTES = 1 << 24
_MEMORY_BYTES = 1 << 20
_DISK_RETRY_SECONDS = 1.0


class Writer:
    """Callers append; the shipping thread reads `segments`, oldest first, and removes those it has finished with.

    The shipping thread never takes the lock, and the lock is reentrant, so a signal handler may record and flush even
    if it has interrupted an append.
    """

    def __init__(self, home: Home, project: str, on_work: Callable[[], None]) -> None:
        self.project = project
        self.spool_limit = SPOOL_LIMIT
        self.segments: list[Segment] = []
        self._home = home
        self._on_work = on_work
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget everything. After a fork the segments and the counts belong to the parent."""
        for segment in self.segments:
            segment.close()
        self.segments = []
        self.id = os.urandom(16).hex()
        self.dropped: Counter[str] = Counter()
        self.dropped_at: int | None = None
        self._lock = threading.RLock()
        self._current = Segment(self.project)
        self._room = 0
        self._disk_retry_at = 0.0
        self._disk_trouble = ""

    def append(self, event: bytes) -> None:
        size = len(data := frame(event))
        with self._lock:
            while size <= self._room or self._make_room(size):
                try:
                    written = self._current.write(data)
                except (OSError, ValueError):  # ValueError: a signal handler has just closed the file
                    written = 0
                if written == size:
                    self._room -= size
                    return
                self._leave_failed_disk(written)

    def drop(self, reason: str, detail: str) -> None:
        """Count an event that will not be kept."""
        with self._lock:
            self.dropped[reason] += 1
            self.dropped_at = events.now()
        warn_once(f"dropping events ({reason}): {detail}")
        self._on_work()

    def finish_segment(self) -> None:
        """Write no more to the current segment, so that it is deleted once shipped."""
        with self._lock:
            self._room = 0
            self._current.finished = True

    def backlog(self) -> int:
        """The bytes recorded here and not yet shipped."""
        total = 0
        for segment in self.segments.copy():
            with suppress(ValueError, OSError):  # It was shipped and closed meanwhile.
                total += segment.size() - segment.shipped
        return total

    def _make_room(self, size: int) -> bool:
        self.finish_segment()
        if size > MAX_EVENT:
            self.drop("too_large", f"an event may take {MAX_EVENT} bytes")
            return False
        if not (self._open_file(size) or self._open_memory()):
            self.drop(self._disk_trouble, "the memory queue is full as well; check the disk and the store")
            return False
        self.segments.append(self._current)
        self._on_work()
        return True

    def _open_file(self, size: int) -> bool:
        if time.monotonic() < self._disk_retry_at:
            return False
        try:
            folder = self._home.folder(self._home.spool.name)
            room = min(_FILE_BYTES, self.spool_limit - sum(used for _, used in segment_sizes(folder)))
            if room >= size:
                self._current, self._room = FileSegment.create(folder, self.project), room
                return True
            self._avoid_disk("spool_full")
        except OSError:
            self._avoid_disk("disk_error")
        return False

    def _open_memory(self) -> bool:
        if sum(not isinstance(segment, FileSegment) for segment in self.segments) * _MEMORY_BYTES >= MEMORY_LIMIT:
            return False
        self._current, self._room = Segment(self.project), _MEMORY_BYTES
        return True

    def _leave_failed_disk(self, written: int) -> None:
        if written and isinstance(self._current, FileSegment):
            with suppress(OSError):
                self._current.take_back(written)
        self._room = 0
        self._avoid_disk("disk_error")

    def _avoid_disk(self, reason: str) -> None:
        self._disk_trouble, self._disk_retry_at = reason, time.monotonic() + _DISK_RETRY_SECONDS
        warn_once(f"cannot write to {self._home.spool} ({reason}), so events wait in memory")
