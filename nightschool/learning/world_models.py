"""Choosing an agent's world model on held-out tasks, and putting it in the form that agents read."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from nightschool.formats.world_models import BASELINE, Effect, Stage
from nightschool.learning import dynamics
from nightschool.learning.dynamics import FIRST, MIN_CALLS, REPEAT, STATE, Dynamics, Experience, Sample
from nightschool.learning.mixed_model import Flags, Floats

MAX_ACTIONS = 500

_HELD_OUT = 0.2
# States lie in 0..1. One wild value would outweigh thousands of good rows in a least-squares fit.
_PLAUSIBLE = (-1.0, 2.0)
_CANDIDATES = {
    "warm": {"mean": dynamics.fit_mean},
    "trained": {"diagonal": dynamics.fit_diagonal, "contextual": dynamics.fit_contextual},
}


class Evidence(TypedDict):
    """Mean squared errors on the held-out transitions, by model and for the baseline."""

    errors: dict[str, float]
    trained_on: int
    held_out: int
    left_out: int


@dataclass(frozen=True)
class Choice:
    model: str
    effects: dict[str, Effect]
    evidence: Evidence


def choose(experience: Experience, stage: Stage, half_life: float) -> Choice:
    """Train each candidate on earlier tasks, score it on later ones, and refit the best on everything.

    The model is "none", with no effects, if even the best has a larger held-out error than predicting no change.
    """
    data = _usable(experience)
    later = _later_tasks(data)
    train, test = data.rows(np.flatnonzero(~later)), data.rows(np.flatnonzero(later))
    evidence = Evidence(errors={}, trained_on=len(train), held_out=len(test), left_out=len(experience) - len(data))
    if stage == "cold" or not len(test) or train.counts().max(initial=0) < MIN_CALLS:
        return Choice("none", {}, evidence)

    sample = Sample(train, half_life)
    errors = {name: fit(sample).error(test) for name, fit in _CANDIDATES[stage].items()}
    best = min(errors, key=errors.__getitem__)
    evidence["errors"] = errors | {BASELINE: _baseline(test)}
    if not beats_baseline(best, evidence):
        return Choice("none", {}, evidence)
    sample = Sample(data, half_life)
    return Choice(best, _effects(_CANDIDATES[stage][best](sample), sample), evidence)


def assess(name: str, effects: dict[str, Effect], experience: Experience) -> Evidence:
    """Score a model made elsewhere, from its `bias` and `slopes`, on the tasks that a refit would hold out."""
    data = _usable(experience)
    test = data.rows(np.flatnonzero(_later_tasks(data)))
    model = Dynamics.blank(len(data.names))
    for index, action in enumerate(data.names):
        if effect := effects.get(action):
            model.coefficients[index, :, 0] = effect["bias"]
            model.coefficients[index, :, STATE] = effect["slopes"]
    errors = {name: model.error(test), BASELINE: _baseline(test)} if len(test) else {}
    return Evidence(errors=errors, trained_on=0, held_out=len(test), left_out=len(experience) - len(data))


def as_diagonal(experience: Experience, half_life: float) -> dict[str, Effect]:
    """Fit the diagonal model on everything, for a reader that can hold no richer one."""
    sample = Sample(_usable(experience), half_life)
    return _effects(dynamics.fit_diagonal(sample), sample)


def beats_baseline(model: str, evidence: Evidence) -> bool:
    return evidence["errors"][model] <= evidence["errors"][BASELINE] + 1e-12


def _baseline(test: Experience) -> float:
    return float(np.mean(test.changes**2))


def _usable(data: Experience) -> Experience:
    """Leave out implausible states, and all but the most used actions."""
    before = data.features[:, STATE]
    states = np.hstack([before, before + data.changes])
    plausible = ((states >= _PLAUSIBLE[0]) & (states <= _PLAUSIBLE[1])).all(axis=1)
    if len(data.names) > MAX_ACTIONS:
        kept = np.sort(np.argsort(-data.counts(), kind="stable")[:MAX_ACTIONS])
        code = np.full(len(data.names) + 1, -1)
        code[kept] = np.arange(MAX_ACTIONS)
        names = [data.names[index] for index in kept]
        data = replace(data, names=names, actions=code[data.actions], previous=code[data.previous])
    usable = plausible & (data.actions >= 0)
    return data if usable.all() else data.rows(np.flatnonzero(usable))


def _later_tasks(data: Experience) -> Flags:
    """Mark the tasks that began last, about a fifth of the rows. If one task is most of the data, split it by time."""
    cut = int(len(data) * (1 - _HELD_OUT))
    if len(data):
        later: Flags = data.task_starts >= np.partition(data.task_starts, cut)[cut]
        if later.mean() <= 0.5:
            return later
    return np.arange(len(data)) >= cut


def _effects(model: Dynamics, sample: Sample) -> dict[str, Effect]:
    data = sample.data
    counts, successes = data.counts(), np.bincount(data.actions, data.ok, len(data.names))
    means = dynamics.fit_mean(sample).coefficients[:, :, 0]
    effects = {}
    for action in sample.actions.tolist():
        coefficients, after = model.coefficients[action], model.offsets[action, :-1].copy()
        after[action] += coefficients[:, REPEAT]
        matters = np.flatnonzero(np.abs(after).max(axis=1) > 1e-5).tolist()
        effects[data.names[action]] = Effect(
            count=int(counts[action]),
            success_rate=float(successes[action] / counts[action]),
            mean=_rounded(means[action]),
            bias=_rounded(coefficients[:, 0]),
            slopes=[_rounded(row) for row in coefficients[:, STATE]],
            first=_rounded(coefficients[:, FIRST]),
            after={data.names[previous]: _rounded(after[previous]) for previous in matters},
        )
    return effects


def _rounded(values: Floats) -> list[float]:
    rounded: list[float] = values.round(8).tolist()
    return rounded
