"""deepConf: how far a method can be trusted, as six factors in 0..1. A factor with no data is neutral."""

import math
from collections.abc import Mapping
from datetime import datetime
from statistics import fmean
from typing import Any

NEUTRAL = 0.5
FACTORS = ("retrieval", "authority", "accuracy", "novelty", "potential", "consensus")

_FULL_SCALE = {"stars": 10_000, "contributors": 100}
_SOURCE_HALF_LIFE_DAYS = 365
# However many tests a source reports, outcomes in the field soon outweigh them.
_TESTS_AS_OUTCOMES = 10


def authority(source: Mapping[str, Any], now: datetime) -> float:
    """The mean of stars and contributors, each on a log scale, and of recency."""
    parts = [
        min(math.log1p(source[name]) / math.log1p(full), 1.0) if name in source else NEUTRAL
        for name, full in _FULL_SCALE.items()
    ]
    if "updated_at" not in source:
        return fmean([*parts, NEUTRAL])
    days = max((now - datetime.fromisoformat(source["updated_at"])).days, 0)
    return fmean([*parts, math.pow(0.5, days / _SOURCE_HALF_LIFE_DAYS)])


def accuracy(tests: Mapping[str, int], successes: int, failures: int) -> float:
    """The posterior mean of success from a uniform prior, over tests and outcomes."""
    counted = min(tests.get("total", 0), _TESTS_AS_OUTCOMES)
    passed = counted * tests["passed"] / tests["total"] if counted else 0
    return (successes + passed + 1) / (successes + failures + counted + 2)


def potential(task_types: int) -> float:
    """Rises from neutral with each task type beyond the first that the method has solved."""
    return 1 - (1 - NEUTRAL) / max(task_types, 1)


def consensus(by_agent: Mapping[str, tuple[int, int]]) -> float:
    """The smoothed share of agents for which it mostly works. One agent alone is no consensus."""
    votes = [1 if wins > losses else 0 if wins < losses else NEUTRAL for wins, losses in by_agent.values()]
    return (sum(votes) + 1) / (len(votes) + 2) if len(votes) >= 2 else NEUTRAL
