"""The state of a task as eight values in 0..1, and the goal that says which changes are good."""

import math
from collections.abc import Mapping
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

DEFAULT_GOAL = {"success": 1.0, "recall": 0.3, "errors": -1.0, "latency": -0.2, "tokens": -0.1}


def observe(raw: Mapping[str, Any]) -> list[float]:
    """Scale and clamp raw values into a state. A value that is missing or not a number counts as 0."""
    return [_scaled(raw.get(name, 0.0), full) for name, full in _FULL_SCALE.items()]


def _scaled(value: Any, full: float) -> float:
    try:
        share = float(value) / full
    except (TypeError, ValueError, OverflowError):
        return 0.0
    return 1.0 if share > 1.0 else share if share > 0.0 else 0.0


def checked_goal(weights: Mapping[str, Any]) -> dict[str, float]:
    """Return goal weights as floats, or raise ValueError naming the one that is wrong."""
    if not isinstance(weights, Mapping):
        raise ValueError('a goal maps dimensions to weights, as in {"latency": -1.0}')
    for name, weight in weights.items():
        if name not in DIMENSIONS:
            raise ValueError(f"{name!r} is not a state dimension; use one of {', '.join(DIMENSIONS)}")
        if not isinstance(weight, int | float) or not math.isfinite(weight):
            raise ValueError(f"the goal's weight for {name!r} must be a finite number, not {weight!r}")
    return {name: float(weight) for name, weight in weights.items()}


class Trajectory:
    """Follows one attempt's tool calls. `state` is replaced, never changed, so a caller may keep it."""

    def __init__(self) -> None:
        self.state = [0.0] * STATE_DIM
        self.previous: str | None = None
        self._tokens = 0.0
        self._tools: set[str] = set()
        self._calls = 0
        self._failures = 0

    def note(self, tokens: float = 0, recall: float | None = None) -> None:
        """Add to the task's tokens, and set the score of its last retrieval."""
        self._tokens += tokens
        self._set(tokens=self._tokens, **({} if recall is None else {"recall": recall}))

    def advance(self, tool: str, ok: bool, seconds: float = 0.0) -> list[float]:
        """Count a finished call and return the state after it."""
        novel = tool not in self._tools
        self._tools.add(tool)
        self._calls += 1
        self._failures += not ok
        self._set(
            tools=len(self._tools),
            errors=self._failures / self._calls,
            latency=seconds,
            depth=self._calls,
            novelty=novel,
            success=ok,
        )
        self.previous = tool
        return self.state

    def _set(self, **raw: float) -> None:
        state = self.state.copy()
        for name, value in raw.items():
            state[_POSITION[name]] = _scaled(value, _FULL_SCALE[name])
        self.state = state
