"""Weighted reciprocal-rank fusion (Cormack, Clarke and Buettcher, 2009)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nightschool.planning.code import vocabulary
from nightschool.planning.code.snapshot import Snapshot
from nightschool.planning.code.sources import best_first, opinions

WEIGHTS = {"structure": 1.0, "messages": 0.5, "cochange": 0.5, "recency": 0.25, "localizer": 1.0}
# The customary 60 suits long lists. For a top 10 it lets several weak votes outweigh a first place.
_OFFSET = 3
# Ranks forget how sure a source was, so each orders its own files with the others' evidence as a prior of this weight.
_PRIOR = 0.5


@dataclass(frozen=True)
class PredictedFile:
    path: str
    score: float
    sources: Mapping[str, int]
    """The sources that voted for it, each with the rank that it gave, from 1."""


def fuse(snapshot: Snapshot, task_text: str, k: int, located: Sequence[int] = ()) -> list[PredictedFile]:
    """The best `k` files. `located` is the localizer's ballot."""
    if not snapshot.paths:
        return []
    heard = opinions(snapshot, vocabulary.of_text(task_text))
    total = sum(opinion.evidence for opinion in heard.values())
    ballots = {name: best_first(own + _PRIOR * (total - own), votes) for name, (own, votes) in heard.items()}
    scores, ranks = np.zeros(len(snapshot.paths)), {}
    for name, ballot in (ballots | {"localizer": np.array(located, dtype=int)}).items():
        ranks[name] = np.zeros(len(scores), dtype=int)
        ranks[name][ballot] = np.arange(1, len(ballot) + 1)
        scores[ballot] += WEIGHTS[name] / (_OFFSET + ranks[name][ballot])
    return [
        PredictedFile(
            snapshot.paths[file],
            float(scores[file]),
            {name: int(rank[file]) for name, rank in ranks.items() if rank[file]},
        )
        for file in best_first(scores, scores > 0)[:k]
    ]
