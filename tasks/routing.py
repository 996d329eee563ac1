"""Prefect tasks that update routing, and that carry out an operator's decisions about it."""

from uuid import UUID

from nightschool.formats.routing import keys
from nightschool.models import advice, routing
from nightschool.models.advice import Decision, Move
from nightschool.models.store import connect
from nightschool.tasks import routing_policies
from nightschool.tasks.retrying import store_task
from nightschool.tasks.routing_overview import Overview, overview


@store_task
def find_projects(only: str | None) -> list[str]:
    with connect() as store:
        return routing.projects(store, only)


@store_task
def update_policy(project: str, force: bool, run: UUID) -> Overview | None:
    with connect() as store:
        return overview(store, project) if routing_policies.update(store, project, force=force, run=run) else None


@store_task
def pin_agent(project: str, agent: str, task_type: str | None, decision: Decision) -> None:
    with connect() as store:
        routing.pin(store, project, agent, task_type, decision)


@store_task
def roll_back_policy(project: str, decision: Decision) -> Move:
    with connect() as store:
        return advice.roll_back(store, keys(project).policy, decision)


@store_task
def release_policy(project: str, decision: Decision) -> str:
    with connect() as store:
        return routing.release(store, project, decision)
