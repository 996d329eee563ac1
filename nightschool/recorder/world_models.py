"""Predicting and scoring with a published world model, in plain Python."""

from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from operator import mul
from typing import TypedDict

from nightschool.formats.state import DEFAULT_GOAL, DEPTH, DIMENSIONS, STATE_DIM
from nightschool.formats.world_models import BACKEND, FORMAT, Effect, Stage, WorldModel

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
        self._goal_weights = [self.goal.get(dimension, 0.0) for dimension in DIMENSIONS]
        self._slopes = {
            action: [_dot(self._goal_weights, column) for column in zip(*effect["slopes"], strict=True)]
            for action, effect in model["effects"].items()
        }
        self._tables: dict[tuple[str | None, bool], dict[str, tuple[float, ...]]] = {}

    def predict(self, state: Sequence[float], action: str, previous: str | None) -> list[float] | None:
        effect = self.model["effects"].get(action)
        if effect is None or len(state) != STATE_DIM or not isfinite(sum(state)):
            return None
        terms = zip(state, _constant(effect, previous, not state[DEPTH]), effect["slopes"], strict=True)
        return [float(now + constant + _dot(slopes, state)) for now, constant, slopes in terms]

    def advise(self, state: Sequence[float], candidates: Iterable[str], previous: str | None) -> Ranking | None:
        if len(state) != STATE_DIM or not isfinite(sum(state)):
            return None
        # Written out, because a loop over the dimensions takes three times as long.
        x0, x1, x2, x3, x4, x5, x6, x7 = state
        context = previous, not state[DEPTH]
        known = self._tables.get(context) or self._table(*context)
        scores = {}
        for action in candidates:
            if action in known:
                c, w0, w1, w2, w3, w4, w5, w6, w7 = known[action]
                scores[action] = c + w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3 + w4 * x4 + w5 * x5 + w6 * x6 + w7 * x7
        if len(scores) < 2:
            return None
        model = self.model
        order = sorted(scores, key=scores.__getitem__, reverse=True)
        return {"scores": scores, "order": order, "stage": model["stage"], "n": model["n"], "backend": model["backend"]}

    def _table(self, previous: str | None, is_first: bool) -> dict[str, tuple[float, ...]]:
        """Each action's constant and slopes in one context, worked out on first use."""
        effects = self.model["effects"]
        context = previous if previous in effects else None, is_first
        if context not in self._tables:
            self._tables[context] = {
                action: (_dot(self._goal_weights, _constant(effect, *context)), *self._slopes[action])
                for action, effect in effects.items()
            }
        return self._tables[context]


def _constant(effect: Effect, previous: str | None, is_first: bool) -> list[float]:
    after = _ZEROS if previous is None else effect["after"].get(previous, _ZEROS)
    return list(map(sum, zip(effect["bias"], after, effect["first"] if is_first else _ZEROS, strict=True)))


def _dot(left: Iterable[float], right: Iterable[float]) -> float:
    return float(sum(map(mul, left, right)))
