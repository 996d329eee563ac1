"""Prefect tasks that learn methods."""

from nightschool.models.advice import Decision
from nightschool.models.store import connect
from nightschool.tasks.method_learning import Action, Round, act, check_for_harm, learn
from nightschool.tasks.method_review import Change
from nightschool.tasks.retrying import store_task


@store_task
def learn_methods(project: str | None) -> Round:
    with connect() as store:
        return learn(store, project)


@store_task
def check_promotions() -> list[Change]:
    with connect() as store:
        return check_for_harm(store)


@store_task
def decide_on_method(action: Action, project: str, id: str, decision: Decision) -> str:
    with connect() as store:
        return act(store, action, project, id, decision)
