"""Events as bytes, and batches of them as the store's `ingest` functions take them.

An event is its kind, a space and a JSON object; the store hands it to the SQL function `ingest_<kind>`. Transitions are
most of the traffic, so they have a denser form: a zero byte, both states as 16 doubles, and a JSON array.
"""

import json
import struct
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import isfinite

from nightschool.formats.state import STATE_DIM
from nightschool.formats.text import checked_action

STATES = struct.Struct(f"<{2 * STATE_DIM}d")

BAD_VALUE = (ValueError, TypeError, OverflowError, struct.error)

_pack_states = STATES.pack
_STATES_END = 1 + STATES.size
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def now() -> int:
    """The time of an event: microseconds since 1970."""
    return time.time_ns() // 1000


def transition(
    at: int,
    agent: str,
    task: str | None,
    before: Sequence[float],
    action: str,
    after: Sequence[float],
    ok: object,
    previous: str | None,
) -> bytes:
    """Encode one tool call, or raise one of BAD_VALUE if it is not one."""
    if len(before) != STATE_DIM or len(after) != STATE_DIM or not isfinite(sum(before) + sum(after)):
        raise ValueError(f"a state must be {STATE_DIM} finite numbers")
    labels = _labels(agent, task, action, previous)
    return b"\0%b[%d,%d,%b" % (_pack_states(*before, *after), at, 1 if ok else 0, labels)


@lru_cache(maxsize=8192)
def _labels(agent: str, task: str | None, action: str, previous: str | None) -> bytes:
    labels = [agent, task, checked_action(action), None if previous is None else checked_action(previous)]
    return _to_json(labels)[1:].encode()


def event(kind: str, /, **fields: object) -> bytes:
    """Encode any other event. Its fields are the columns that `ingest_<kind>` reads."""
    return f"{kind} {_to_json(fields)}".encode()


def is_transition(encoded: bytes) -> bool:
    return encoded[0] == 0


def worked(transition: bytes) -> bool:
    return transition[_STATES_END:].split(b",", 2)[1] == b"1"


def bundle(events: Iterable[bytes]) -> tuple[str, bytes]:
    """Join events, unparsed, into a JSON object of arrays by kind, and the states of the transitions among them."""
    by_kind: dict[bytes, list[bytes]] = defaultdict(list)
    transitions = by_kind[b"transition"]
    states = []
    for encoded in events:
        if encoded[0]:
            kind, _, document = encoded.partition(b" ")
            by_kind[kind].append(document)
        else:
            states.append(encoded[1:_STATES_END])
            transitions.append(encoded[_STATES_END:])
    arrays = (b'"%b":[%b]' % (kind, b",".join(documents)) for kind, documents in by_kind.items())
    return (b"{%b}" % b",".join(arrays)).decode(), b"".join(states)
