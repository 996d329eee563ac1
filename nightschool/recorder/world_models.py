"""Predicting and scoring with a published world model, in plain Python."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from operator import mul
from typing import TypedDict

from nightschool.formats.state import DEFAULT_GOAL, DEPTH, DIMENSIONS, STATE_DIM
from nightschool.formats.world_models import BACKEND, FORMAT, Stage, WorldModel

_NO_OFFSETS: dict[str, float] = {}
_ZEROS = [0.0] * STATE_DIM


class Ranking(TypedDict):
    scores: dict[str, float]
    order: list[str]
    stage: Stage
    n: int
    backend: str


class Scorer:
    """A model with the goal folded into its weights, so that scoring an action is one short sum."""

    def __init__(self, model: WorldModel | None, goal: Mapping[str, float]) -> None:
        if model is None or model["format"] != FORMAT:
            model = WorldModel(
                format=FORMAT, backend=BACKEND, model="none", stage="cold", n=0, goal=DEFAULT_GOAL, effects={}
            )
        self.model = model
        self.goal = {**model["goal"], **goal}
        weights = [self.goal.get(dimension, 0.0) for dimension in DIMENSIONS]

        self._weights: dict[str, tuple[float, ...]] = {}
        self._offsets: dict[str | None, dict[str, float]] = {}
        for action, effect in model["effects"].items():
            columns = (effect["bias"], effect["first"], *zip(*effect["slopes"], strict=True))
            self._weights[action] = tuple(_dot(weights, column) for column in columns)
            for previous, offset in effect["after"].items():
                self._offsets.setdefault(previous, {})[action] = _dot(weights, offset)

    def predict(self, state: Sequence[float], action: str, previous: str | None) -> list[float] | None:
        effect = self.model["effects"].get(action)
        if effect is None or len(state) != STATE_DIM or not isfinite(sum(state)):
            return None
        after = _ZEROS if previous is None else effect["after"].get(previous, _ZEROS)
        first = _ZEROS if state[DEPTH] else effect["first"]
        terms = zip(state, effect["bias"], after, first, effect["slopes"], strict=True)
        return [float(now + bias + offset + start + _dot(slopes, state)) for now, bias, offset, start, slopes in terms]

    def advise(self, state: Sequence[float], candidates: Iterable[str], previous: str | None) -> Ranking | None:
        if len(state) != STATE_DIM or not isfinite(sum(state)):
            return None
        # Written out, because a loop over the dimensions takes three times as long.
        x0, x1, x2, x3, x4, x5, x6, x7 = state
        is_first = 0.0 if state[DEPTH] else 1.0
        known, offsets = self._weights, self._offsets.get(previous, _NO_OFFSETS)
        scores = {}
        for action in candidates:
            if action in known:
                bias, first, w0, w1, w2, w3, w4, w5, w6, w7 = known[action]
                slope = w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3 + w4 * x4 + w5 * x5 + w6 * x6 + w7 * x7
                scores[action] = bias + first * is_first + slope + offsets.get(action, 0.0)
        if len(scores) < 2:
            return None
        model = self.model
        order = sorted(scores, key=scores.__getitem__, reverse=True)
        return {"scores": scores, "order": order, "stage": model["stage"], "n": model["n"], "backend": model["backend"]}


def _dot(left: Iterable[float], right: Iterable[float]) -> float:
    return float(sum(map(mul, left, right)))
