"""Budgets on a running service: the rollup's artifact, its events, and an operator's form."""

import pytest

from nightschool import BudgetExceeded, Recorder
from nightschool.models.store import connect
from tests.harness import count, eventually
from tests.spending import pay


def test_a_pause_becomes_an_event_and_a_form_lifts_it(service):
    rec, task = Recorder("bot", project="budgets"), "<b>a|b</b>"
    pay(rec, task, "4.5", task_type="refund")
    with pytest.raises(BudgetExceeded):
        pay(rec, task, 1)

    state, artifact = service.finished(service.trigger("rollup-budgets", project="budgets"))
    assert state == "COMPLETED", artifact
    assert "| task `<b>a\\|b</b>` in `budgets` (total) | $4.50 of $5.00 (90%) |" in artifact
    assert "](data:image/svg+xml;base64," in artifact

    def events():
        found = service.post("/events/filter", filter={"resource": {"labels": {"nightschool.project": "budgets"}}})
        return {event["event"]: event["payload"] for event in found["events"]}

    eventually(lambda: len(events()) == 2)
    assert events()["nightschool.budget.exceeded"].items() >= {"level": "task", "limit": "5", "requested": "1"}.items()
    assert events()["nightschool.budget.warning"]["spent"] == "4.5"

    form = {"level": "task", "name": task, "project": "budgets", "to_usd": 5.6, "by": "ana", "reason": "a hard one"}
    state, artifact = service.finished(service.trigger("raise-budget", **form))
    assert state == "COMPLETED", artifact
    pay(rec, task, "1.1")
    with connect(service.home) as store:
        assert count(store, "audit", "(project, action, actor) = ('budgets', 'budget.raise', 'ana')") == 1
