from datetime import timedelta

import pytest

from nightschool import Recorder
from nightschool.models import budget_rollups, retention, settings
from nightschool.tasks import error_mining, method_learning, refit
from nightschool.tasks.retention import delete_old_rows
from tests.busy_store import rows
from tests.harness import ZEROS, count, exported, invoke

EVENTS = "transitions", "turns", "outcomes", "failures", "method_offers", "rankings"


@pytest.fixture
def store(store, tmp_path):
    text = '[world_model]\nmax_buffer = 60\n[retention]\nadvice_versions = 2\n[memory]\nembedder = "none"\n'
    (file := tmp_path / "small.toml").write_text(text)
    settings.apply(store, file)
    return store


def age(store, days=100):
    for table in EVENTS:
        store.execute(f"UPDATE nightschool.{table} SET at = at - %s", (timedelta(days),))
    store.execute("UPDATE nightschool.turns SET stored_at = at")
    store.execute("UPDATE nightschool.alerts SET sent_at = now() - %s", (timedelta(days),))


def tasks(names, error=None, **finish):
    with Recorder("bot") as rec:
        for name in names:
            with rec.task(name) as task:
                task.charge(0.01)
                task.finish(success=not error, error=error, **finish)


def left():
    delete_old_rows.fn()
    return {one["task"] for one in exported("outcomes")}


def test_transitions_stay_while_the_served_model_or_the_next_rests_on_them(store):
    def record(calls):
        with Recorder("bot") as rec:
            for _ in range(calls):
                rec.record(ZEROS, "search", [1.0, *ZEROS[1:]])

    def kept():
        age(store)
        delete_old_rows.fn()
        return count(store, "transitions")

    def fit():
        refit.refit(store, "default", "bot", settings.load(store).world_model, force=True)

    record(200)
    assert kept() == 200  # Nothing has learned from them yet.
    fit()
    record(30)
    assert kept() == 60 + 30
    fit()
    invoke("wm", "rollback", "bot")
    record(10)
    for _ in range(5):
        fit()
    assert kept() == 60 + 40
    assert [row.version for row in store.execute("SELECT version FROM nightschool.advice ORDER BY 1")] == [1, 6, 7]
    invoke("wm", "release", "bot")
    assert kept() == 60


def test_tasks_go_whole_and_only_once_they_are_processed(store):
    tasks(["plain", "reopened"])
    tasks(["failed", "example"], error="no such order")
    age(store)
    assert left() == {"plain", "reopened", "failed", "example"}

    budget_rollups.roll_up(store)
    with Recorder("bot") as rec:
        rec.outcome("reopened", False)
    tasks(["young"])
    budget_rollups.roll_up(store)
    assert left() == {"reopened", "failed", "example", "young"}
    error_mining.mine(store, "default")
    assert left() == {"reopened", "example", "young"}
    assert [count(store, table) for table in ("turns", "outcomes", "failures", "ledger")] == [3, 4, 1, 5]

    budget_rollups.roll_up(store, rebuild=True)
    assert store.execute("SELECT sum(successes) FROM nightschool.daily_spend").fetchone()[0] == 2
    assert store.execute("SELECT count FROM nightschool.error_findings").fetchone()[0] == 2


def test_old_runs_that_have_only_just_arrived_stay(store):
    tasks(["imported"])
    budget_rollups.roll_up(store)
    age(store)
    store.execute("UPDATE nightschool.turns SET stored_at = now()")
    assert left() == {"imported"}


def test_a_method_keeps_its_newest_evidence(store, monkeypatch):
    monkeypatch.setattr(retention, "USES_KEPT", 2)
    Recorder("bot").add_method("Look the order up", "look-up")
    tasks(["first", "second", "third"], used=["look-up"])
    budget_rollups.roll_up(store)
    method_learning.learn(store)
    age(store)
    assert left() == {"second", "third"}


def test_what_routing_and_running_tests_learn_from_stays_with_the_ledger_and_audit_trail(busy):
    store = busy
    age(store)
    before = rows(store)
    assert before["alerts"]
    delete_old_rows.fn()
    assert {table for table, held in rows(store).items() if held != before[table]} == {"alerts"}
