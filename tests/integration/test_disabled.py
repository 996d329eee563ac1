"""NIGHTSCHOOL_DISABLED."""

import asyncio
import threading

import pytest

from nightschool import Recorder
from nightschool.exceptions import BudgetUnavailable
from nightschool.formats.advice import Advice, Key, write_cached
from nightschool.worlds import WorldUnavailable
from tests.harness import ZEROS, count
from tests.spending import pay
from tests.worlds import refund, shop


def test_nothing_is_recorded_or_advised_and_guards_refuse(store, home, monkeypatch):
    monkeypatch.setenv("NIGHTSCHOOL_DISABLED", "1")
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    rec = Recorder("bot", mode="steer")
    rec.record(ZEROS, "tool", ZEROS)
    rec.record([], "tool", [])
    for _ in range(3):
        with rec.task("t", approach="guess") as task:
            assert task.route(["a", "b"]) in ("a", "b")
            assert task.prompt("triage", default="Classify") == "Classify"
            assert task.order(["b", "a"]) == ["b", "a"]
            assert task.methods("refund").primary is None
            assert not task.forbidden_approaches()
            task.charge(1)
            task.finish(error="no such order")
    assert (rec.advise(ZEROS, ["a", "b"]), rec.search("refund"), rec.common_failures()) == (None, [], [])
    with pytest.raises(BudgetUnavailable, match="NIGHTSCHOOL_DISABLED"):
        pay(rec, "t", 1)
    with pytest.raises(WorldUnavailable, match="NIGHTSCHOOL_DISABLED"):
        refund(shop())
    # A readiness probe must pass, or the switch would take the agent out of service.
    assert (rec.ready(), rec.refresh(), rec.flush(), asyncio.run(rec.aflush()), rec.close()) == (True,) * 5
    assert not home.root.exists()
    assert count(store, "recorders") == 0


@pytest.mark.parametrize(("value", "body"), [("1", None), (" True\r", None), ("0", "kept"), ("", "kept")])
def test_the_copy_of_advice_on_disk_is_not_used_either(bare_home, monkeypatch, value, body):
    write_cached(bare_home.folder("advice"), key := Key("default", "notes", "all"), Advice("tag", 1, "kept"))
    monkeypatch.setenv("NIGHTSCHOOL_DISABLED", value)
    assert Recorder("bot")._link.advice(key).body == body
