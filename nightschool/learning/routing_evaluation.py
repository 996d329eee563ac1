"""Estimating, from logged probabilities, what another routing policy would have achieved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nightschool.learning.routing import Beliefs, History, learn

MIN_EFFECTIVE_ATTEMPTS = 30

_BLOCKS = 20
_MAX_UNSUPPORTED = 0.01
_Z = 1.96

# From what was known at the time, a task's type and its candidates: each candidate's probability.
Target = Callable[[Beliefs], Callable[[str, Sequence[str]], Sequence[float]]]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """If the log cannot support an answer, `refusal` says why and there are no intervals."""

    attempts: int
    effective_attempts: float = 0.0
    success: Interval | None = None
    cost: Interval | None = None
    refusal: str | None = None


def evaluate(
    history: History, odds: Sequence[tuple[tuple[str, ...], Sequence[float]] | None], target: Target
) -> Estimate:
    """A doubly robust estimate with a 95% interval, over the attempts that have `odds` (candidates and probabilities).

    The target policy and the outcome model are refitted at 20 points of the log and used only on what follows, so no
    attempt helps to choose the policy that it judges. The variance is the larger of the observed one and the one that
    the logged probabilities imply, because a log in which a rare choice never came up looks steadier than it is.
    """
    logged = [(row, odd) for row, odd in enumerate(odds) if odd]
    if not logged:
        return Estimate(0, refusal="no routed attempt has an outcome yet")
    code = {name: index for index, name in enumerate(history.agent_names)}
    outcomes = np.column_stack([history.success, history.cost])
    values, residuals = np.zeros((2, len(logged), 2))
    strain, unsupported = np.zeros((2, len(logged)))
    for start, end in pairwise(np.unique(np.linspace(0, len(logged), _BLOCKS + 1).astype(int)).tolist()):
        beliefs = learn(history.first(logged[start][0]))
        choose, model = cache(target(beliefs)), np.stack([beliefs.success, beliefs.cost], axis=2)
        for index in range(start, end):
            row, (candidates, logging) = logged[index]
            kind, agent = history.types[row], history.agents[row]
            wanted, had = np.array(choose(history.type_names[kind], candidates)), np.array(logging)
            ratio = np.divide(wanted, had, out=np.zeros(len(had)), where=had > 0)
            residuals[index] = outcomes[row] - model[kind, agent]
            expected = wanted @ model[kind, [code.get(name, -1) for name in candidates]]
            values[index] = expected + ratio[candidates.index(history.agent_names[agent])] * residuals[index]
            strain[index], unsupported[index] = wanted @ ratio, wanted[had == 0].sum()

    count = len(logged)
    if (missing := unsupported.mean()) > _MAX_UNSUPPORTED:
        cause = f"{missing:.0%} of this policy's choices had no chance in the log, as happens under a pin"
        return Estimate(count, refusal=cause)
    effective = count / float(strain.mean())
    if effective < MIN_EFFECTIVE_ATTEMPTS:
        cause = (
            f"the log is worth {int(effective + 1e-9)} attempts of this policy, and {MIN_EFFECTIVE_ATTEMPTS} are needed"
        )
        return Estimate(count, effective, refusal=cause)
    # A rarely chosen agent's outcomes may vary more than the log's do; for success, a quarter is the most possible.
    noise = np.maximum((residuals**2).mean(axis=0), [0.25, 0.0])
    margins = _Z * np.sqrt(np.maximum(values.var(axis=0) / count, noise / effective))
    success, cost = map(_interval, values.mean(axis=0), margins, (1.0, np.inf))
    return Estimate(count, effective, success, cost)


def _interval(value: float, margin: float, ceiling: float) -> Interval:
    return Interval(*np.clip([value, value - margin, value + margin], 0, ceiling).tolist())


def wilson(wins: float, trials: float) -> Interval:
    """A success rate with its 95% Wilson interval."""
    centre, scale = (wins + _Z**2 / 2) / (trials + _Z**2), _Z / (trials + _Z**2)
    margin = scale * (max(wins * (trials - wins), 0) / trials + _Z**2 / 4) ** 0.5
    return Interval(wins / trials, max(centre - margin, 0.0), min(centre + margin, 1.0))
