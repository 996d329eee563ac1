"""Planning over learned dynamics, and predicting the files that a change will touch."""

from typing import TYPE_CHECKING

from nightschool.exceptions import needs_extra
from nightschool.planning.agent import WorldModelAgent
from nightschool.planning.environment import EnvironmentAdapter
from nightschool.planning.factored import FactoredLearner, LearnedDelta
from nightschool.planning.guarded import GuardedWorld
from nightschool.planning.learners import Learner
from nightschool.planning.results import (
    BUDGET,
    DONE,
    GENERALIZED,
    INCOMPLETE,
    NO_MODEL,
    NONE,
    OK,
    PREDICTED,
    RECALLED,
    UNREACHABLE,
    ExploreResult,
    Plan,
    PlanningError,
    Prediction,
    RunResult,
    Source,
    StepResult,
    Understanding,
    Verdict,
)

if TYPE_CHECKING:
    from nightschool.planning.code import CodeWorld

__all__ = [
    "BUDGET",
    "DONE",
    "GENERALIZED",
    "INCOMPLETE",
    "NONE",
    "NO_MODEL",
    "OK",
    "PREDICTED",
    "RECALLED",
    "UNREACHABLE",
    "CodeWorld",
    "EnvironmentAdapter",
    "ExploreResult",
    "FactoredLearner",
    "GuardedWorld",
    "LearnedDelta",
    "Learner",
    "Plan",
    "PlanningError",
    "Prediction",
    "RunResult",
    "Source",
    "StepResult",
    "Understanding",
    "Verdict",
    "WorldModelAgent",
]


def __getattr__(name: str) -> "type[CodeWorld]":
    """Only CodeWorld needs numpy, so it is imported on first use."""
    if name != "CodeWorld":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("memory"):
        from nightschool.planning.code import CodeWorld

    return CodeWorld
