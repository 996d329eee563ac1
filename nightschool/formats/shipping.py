"""Moving a segment's events into the store exactly once.

The store keeps a mark for each segment and takes a batch only if it starts at that mark, in the transaction that moves
the mark. So any number of processes may ship the same segment, at the same time or after a crash.
"""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, LiteralString, Protocol

from nightschool.formats.events import bundle
from nightschool.formats.spool import FileSegment, Frames, Segment, UnreadableSegment, segment_sizes

# SQLSTATE classes that blame the data: data exception, integrity violation, program limit.
_BAD_DATA = ("22", "23", "54")


class Connection(Protocol):
    """A psycopg connection in autocommit mode."""

    def execute(self, query: LiteralString, params: Any = None) -> Any: ...


@dataclass
class Sweep:
    events: int = 0
    unreadable: list[str] = field(default_factory=list)


def ship(store: Connection, segment: Segment) -> int:
    """Ship what the segment holds now, and return how many events this call stored."""
    stored, size = 0, segment.size()
    while segment.shipped < size and (frames := segment.next_frames()):
        stored += _send(store, segment, frames)
    return stored


def _send(store: Connection, segment: Segment, frames: Frames, lost_as: str = "damaged") -> int:
    start, end = segment.shipped, frames[-1][0]
    events = [event for _, event in frames if event]
    try:
        taken, segment.shipped = store.execute(
            "SELECT * FROM nightschool.ingest(%s, %s, %s, %s, %s, %b, %s, %s)",
            (segment.project, segment.name, start, end, *bundle(events), len(frames) - len(events), lost_as),
        ).fetchone()
    except Exception as error:
        if not events or not (getattr(error, "sqlstate", None) or "").startswith(_BAD_DATA):
            raise
        if len(frames) == 1:
            return _send(store, segment, [(end, None)], lost_as="rejected")
        # Halve the batch until the event at fault stands alone.
        middle = len(frames) // 2
        stored = _send(store, segment, frames[:middle])
        if segment.shipped == frames[middle - 1][0]:
            stored += _send(store, segment, frames[middle:])
        return stored
    return len(events) if taken else 0


def sweep(store: Connection, folder: Path, *, skip: Collection[str] = (), live: bool = True) -> Sweep:
    """Ship a folder's segments and delete the finished ones. With `live` off, the rest are left to their writers."""
    result = Sweep()
    for path, _ in segment_sizes(folder):
        if path.stem in skip:
            continue
        try:
            segment = FileSegment.open(path)
        except FileNotFoundError:
            continue
        except (UnreadableSegment, OSError) as error:
            result.unreadable.append(str(error))
            continue
        with closing(segment):
            if live or segment.finished:
                result.events += ship(store, segment)
            if segment.finished:
                segment.delete()
    return result
