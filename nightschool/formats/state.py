"""The state of a task as eight values in 0..1 and any that its agent adds, and the goal that says what is good."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# Each dimension in its fixed order, with the raw value that counts as 1.
_FULL_SCALE = {
    "tools": 20.0,
    "errors": 1.0,
    "latency": 30.0,
    "tokens": 100_000.0,
    "recall": 1.0,
    "depth": 20.0,
    "novelty": 1.0,
    "success": 1.0,
}
DIMENSIONS = tuple(_FULL_SCALE)
STATE_DIM = len(DIMENSIONS)
_POSITION = {name: index for index, name in enumerate(DIMENSIONS)}
DEPTH = _POSITION["depth"]
SUCCESS = _POSITION["success"]
MAX_EXTRAS = 24
_TOOLS, _SECONDS, _CALLS = (_FULL_SCALE[name] for name in ("tools", "latency", "depth"))

DEFAULT_GOAL = {"success": 1.0, "recall": 0.3, "errors": -1.0, "latency": -0.2, "tokens": -0.1}


def observe(raw: Mapping[str, Any], extras: Sequence[str] = ()) -> list[float]:
    """Scale and clamp raw values into a state. A value that is missing or not a number counts as 0."""
    return [_scaled(raw.get(name, 0.0), _FULL_SCALE.get(name, 1.0)) for name in (*DIMENSIONS, *extras)]


def _scaled(value: Any, full: float) -> float:
    try:
        share = float(value) / full
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return 1.0 if share > 1.0 else share if share > 0.0 else 0.0


def checked_extras(names: Iterable[str]) -> tuple[str, ...]:
    """Return the names of an agent's extra dimensions, or raise ValueError saying what is wrong with them."""
    if isinstance(names, str | set | frozenset):
        raise ValueError('extra dimensions are an ordered list of names, as in ["valence", "arousal"]')
    extras = tuple(names)
    if len(extras) > MAX_EXTRAS:
        raise ValueError(f"an agent may add {MAX_EXTRAS} dimensions, not {len(extras)}")
    for name in extras:
        if not (isinstance(name, str) and name.isidentifier() and len(name) <= 40):
            raise ValueError(f"{name!r} cannot name a dimension; use up to 40 letters, digits and underscores")
        if name in DIMENSIONS or extras.count(name) > 1:
            raise ValueError(f"the state already has a dimension {name!r}")
    return extras


def checked_goal(weights: Mapping[str, Any], extras: Sequence[str] = ()) -> dict[str, float]:
    """Return goal weights as floats, or raise ValueError naming the one that is wrong."""
    if not isinstance(weights, Mapping):
        raise ValueError('a goal maps dimensions to weights, as in {"latency": -1.0}')
    for name, weight in weights.items():
        if name not in (known := (*DIMENSIONS, *extras)):
            raise ValueError(f"{name!r} is not a state dimension; use one of {', '.join(known)}")
        if not isinstance(weight, int | float) or not math.isfinite(weight):
            raise ValueError(f"the goal's weight for {name!r} must be a finite number, not {weight!r}")
    return {name: float(weight) for name, weight in weights.items()}


class Trajectory:
    """Follows one attempt's tool calls. `state` is replaced, never changed, so a caller may keep it."""

    def __init__(self, extras: Sequence[str] = ()) -> None:
        self.state = [0.0] * (STATE_DIM + len(extras))
        self._extras = extras
        self.previous: str | None = None
        self._tokens = 0.0
        self._tools: set[str] = set()
        self._calls = 0
        self._failures = 0

    def note(self, tokens: float = 0, recall: float | None = None, **extras: float) -> None:
        """Add to the task's tokens, and set the score of its last retrieval and any of its extra dimensions."""
        self._tokens += tokens
        state = self.state.copy()
        state[_POSITION["tokens"]] = _scaled(self._tokens, _FULL_SCALE["tokens"])
        if recall is not None:
            state[_POSITION["recall"]] = _scaled(recall, 1.0)
        for name, value in extras.items():
            state[STATE_DIM + self._extras.index(name)] = _scaled(value, 1.0)
        self.state = state

    def advance(self, tool: str, ok: bool, seconds: float = 0.0) -> list[float]:
        """Count a finished call and return the state after it."""
        used = self._tools
        novel = tool not in used
        used.add(tool)
        calls = self._calls = self._calls + 1
        self._failures += not ok
        # By position and with no calls, because this runs for every tool call. The order is that of DIMENSIONS.
        state = self.state.copy()
        state[0] = len(used) / _TOOLS if len(used) < _TOOLS else 1.0
        state[1] = self._failures / calls
        state[2] = 1.0 if seconds > _SECONDS else seconds / _SECONDS if seconds > 0.0 else 0.0
        state[5] = calls / _CALLS if calls < _CALLS else 1.0
        state[6] = 1.0 if novel else 0.0
        state[7] = 1.0 if ok else 0.0
        self.state, self.previous = state, tool
        return state
