"""Guarded worlds: agents propose changes of state, and rules decide."""

from nightschool.worlds.declarations import (
    Constraint,
    ConstraintSpec,
    Transition,
    TransitionSpec,
    WorldMeta,
    WorldSpec,
    world_schema,
)
from nightschool.worlds.exceptions import RuleParseError, WorldError, WorldUnavailable
from nightschool.worlds.proposals import Entity, Proposal
from nightschool.worlds.rules import compile_rule
from nightschool.worlds.verdicts import CommittedState, GuardResult, VerdictOutcome, VerdictStatus, verdict_schema
from nightschool.worlds.world import WorldModel, load_world_from_yaml

__all__ = [
    "CommittedState",
    "Constraint",
    "ConstraintSpec",
    "Entity",
    "GuardResult",
    "Proposal",
    "RuleParseError",
    "Transition",
    "TransitionSpec",
    "VerdictOutcome",
    "VerdictStatus",
    "WorldError",
    "WorldMeta",
    "WorldModel",
    "WorldSpec",
    "WorldUnavailable",
    "compile_rule",
    "load_world_from_yaml",
    "verdict_schema",
    "world_schema",
]
