"""Choosing a primary method among the best matches."""

import random
from collections.abc import Sequence

from nightschool.formats.methods import CANDIDATES, RELEVANCE_FLOOR
from nightschool.memory.index import Hit

CONTEXT = 2
GRADUATION = 5

_COLD = 3
_COLD_EXPLORATION, _EXPLORATION = 0.2, 0.1
_AS_RELEVANT = 0.93
_SHARPNESS = 8
# Records stand still between publications, so plain sampling spends too long on the weaker methods.
_TILT = 0.5


def choose(hits: Sequence[Hit], task_type: str | None, chance: random.Random) -> list[Hit]:
    """The primary and then its context, or nothing if no hit is relevant.

    Thompson sampling on each method's record for the task type, weighed with relevance. Until a method has graduated,
    it stands on its posterior mean and shares in a fixed rate of exploration.
    """
    candidates = [hit for hit in hits[:CANDIDATES] if hit.relevance > RELEVANCE_FLOOR]
    if not candidates:
        return []
    records = {hit.id: hit.records.get(task_type or "", (0, 0)) for hit in candidates}

    def merit(hit: Hit) -> float:
        wins, losses = records[hit.id]
        mean = (wins + 1) / (wins + losses + 2)
        rate = chance.betavariate(wins + 1, losses + 1) if wins + losses >= GRADUATION else mean
        return rate * (1 + _TILT * (mean - 0.5)) * _weight(hit, candidates[0])

    novices = [hit for hit in candidates if sum(records[hit.id]) < GRADUATION]
    exploration = _COLD_EXPLORATION if min(map(sum, records.values())) < _COLD else _EXPLORATION
    primary = chance.choice(novices) if novices and chance.random() < exploration else max(candidates, key=merit)
    return [primary, *[hit for hit in candidates if hit is not primary][:CONTEXT]]


def _weight(hit: Hit, leader: Hit) -> float:
    """1 for a method about as relevant as the leader, and falling steeply from there.

    Methods whose own texts match equally well are equals. Otherwise the first to be lucky would learn the query,
    outrank the others for it, and never be compared with them again.
    """
    low, high = sorted((hit.parts["untaught"], leader.parts["untaught"]))
    if low > RELEVANCE_FLOOR and low >= _AS_RELEVANT * high:
        return 1.0
    return min(hit.relevance / leader.relevance / _AS_RELEVANT, 1.0) ** _SHARPNESS
