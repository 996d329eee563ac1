"""Prefect tasks that refit world models, and that roll them back."""

from dataclasses import dataclass
from uuid import UUID

from prefect import get_run_logger

from nightschool.exceptions import StoreUnavailable
from nightschool.models import advice, settings, world_models
from nightschool.models.advice import Decision, Move
from nightschool.models.store import connect
from nightschool.tasks.refit import Refit, refit, why_due
from nightschool.tasks.retrying import store_task


@dataclass(frozen=True)
class Survey:
    due: list[tuple[str, str]]
    cold: int
    up_to_date: int


@store_task
def find_due_agents(project: str | None, agent: str | None, force: bool) -> Survey:
    with connect() as store:
        rules = settings.load(store).world_model
        agents = world_models.agents(store, project, agent)
        if agent is not None and not agents:
            world_models.one_agent(store, project, agent)  # Raises, and says where the agent is to be found.
    due = [(found.project, found.name) for found in agents if why_due(found, rules, force=force)]
    cold = sum(rules.stage(found.seen) == "cold" and not why_due(found, rules) for found in agents)
    return Survey(due, cold, len(agents) - len(due) - cold)


@store_task
def refit_agents(agents: list[tuple[str, str]], force: bool, run: UUID) -> list[Refit]:
    """Refit a batch. One agent's error is reported and the rest go on; a store outage retries what is left."""
    results = []
    for project, name in agents:
        try:
            with connect() as store:
                result = refit(store, project, name, settings.load(store).world_model, force=force, run=run)
        except StoreUnavailable:
            raise
        except Exception as error:
            get_run_logger().exception("Refitting %r failed", name)
            result = Refit(project, name, error=f"{type(error).__name__}: {error}")
        if result:
            results.append(result)
    return results


@store_task
def roll_back_model(project: str, agent: str, decision: Decision) -> Move:
    with connect() as store:
        return advice.roll_back(store, world_models.one_agent(store, project, agent).key, decision)


@store_task
def release_model(project: str, agent: str, decision: Decision) -> Move:
    with connect() as store:
        return advice.release(store, world_models.one_agent(store, project, agent).key, decision)
