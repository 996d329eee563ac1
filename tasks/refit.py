"""Refitting one agent's world model. This imports no Prefect, so commands can call it directly."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

import numpy as np

from nightschool.formats.state import STATE_DIM
from nightschool.formats.world_models import BACKEND, BASELINE, FORMAT, STAGES, Stage, WorldModel
from nightschool.learning.dynamics import Experience
from nightschool.learning.world_models import Choice, choose
from nightschool.models import advice, world_models
from nightschool.models.store import Store
from nightschool.models.world_model_settings import WorldModelSettings
from nightschool.models.world_models import Agent, Columns


@dataclass(frozen=True)
class Refit:
    """What became of one agent: a new version with its evidence, or an error."""

    project: str
    agent: str
    version: int | None = None
    evidence: dict[str, Any] | None = None
    held: bool = False
    error: str | None = None

    def verdict(self) -> str:
        if self.evidence is None:
            return f"failed: {self.error}"
        if self.evidence["model"] != "none":
            verdict = "stored, but a rollback holds" if self.held else "published"
            return f"version {self.version} {verdict}"
        if BASELINE in self.evidence["errors"]:
            return "no advice: no model beat doing nothing"
        return "no advice: too few calls of any one tool"


def why_due(agent: Agent, settings: WorldModelSettings, *, force: bool = False) -> str | None:
    """The reason to refit this agent now, or None."""
    stage, last = settings.stage(agent.seen), agent.newest_evidence
    if last is None:
        return None if stage == "cold" else "first model"
    if last["model"] == "imported":
        caught_up = stage != "cold" and (force or STAGES.index(stage) >= STAGES.index(last["stage"]))
        return "replaces the imported model" if caught_up else None
    if stage != last["stage"]:
        return f"now {stage}"
    if stage == "cold":
        return None
    if (new := agent.seen - last["n"]) >= settings.train_every:
        return f"{new:,} new transitions"
    if last["recipe"] != _recipe(agent, settings):
        return "settings changed"
    return "forced" if force else None


def refit(
    store: Store, project: str, name: str, settings: WorldModelSettings, *, force: bool = False, run: UUID | None = None
) -> Refit | None:
    """Refit and publish if due. The model and the count that it covers commit together, so a rerun is harmless."""
    key = world_models.key_of(project, name)
    with store.transaction():
        advice.lock_key(store, key)
        for agent in world_models.agents(store, project, name):
            if done := advice.published_by(store, key, run):
                return Refit(project, name, *done, agent.held)
            if reason := why_due(agent, settings, force=force):
                columns = world_models.newest_transitions(store, agent, settings.max_buffer)
                stage = settings.stage(columns.seen)
                choice = choose(as_experience(columns), stage, settings.half_life)
                return publish(store, agent, settings, choice, stage, columns.seen, reason, run)
    return None


def publish(
    store: Store,
    agent: Agent,
    settings: WorldModelSettings,
    choice: Choice,
    stage: Stage,
    n: int,
    reason: str,
    run: UUID | None = None,
) -> Refit:
    goal = agent.goal(settings)
    model = WorldModel(
        format=FORMAT, backend=BACKEND, model=choice.model, stage=stage, n=n, goal=goal, effects=choice.effects
    )
    summary = {"model": choice.model, "stage": stage, "n": n, "actions": len(choice.effects), "reason": reason}
    evidence = {**choice.evidence, **summary, "recipe": _recipe(agent, settings)}
    version = advice.publish(store, agent.key, model, evidence, run)
    return Refit(agent.project, agent.name, version, evidence, agent.held)


def as_experience(columns: Columns) -> Experience:
    states = np.frombuffer(columns.states, "<f8").reshape(-1, 2 * STATE_DIM)[::-1]
    ok = np.array(columns.ok, bool)[::-1]
    return Experience.of(states, ok, columns.actions[::-1], columns.previous[::-1], columns.tasks[::-1])


def _recipe(agent: Agent, settings: WorldModelSettings) -> dict[str, Any]:
    """The settings that shape a model. When they change, it is due."""
    return {"goal": agent.goal(settings), "half_life": settings.half_life, "max_buffer": settings.max_buffer}
