"""What a retry is told not to do."""

import asyncio

import pytest

from nightschool import Recorder
from tests.harness import run_agent


def fail(rec, approach, error, task="t"):
    with rec.task(task, approach=approach) as attempt:
        attempt.finish(success=False, error=error)


def test_a_retry_in_another_process_sees_it_with_no_flow_run(home):
    run_agent("""
        for agent, total in (("small", 1), ("large", 2)):
            with Recorder(agent).task("t", approach="Pay by card") as task:
                task.finish(error=ValueError(f"bad total {total}"))
        with Recorder("small").task("t", approach="pay cash") as task:
            task.finish(error="no till")
    """)
    with Recorder("bot").task("t") as task:
        avoid = task.forbidden_approaches(10)
        assert asyncio.run(task.aforbidden_approaches(10)) == avoid
    assert avoid == [("Pay by card", "ValueError: bad total 2", "value_error", False, 2, ["large", "small"])]
    assert (avoid.current, "pay  by card" in avoid, "pay cash" in avoid) == (True, True, False)
    assert [(one.approach, one.error) for one in avoid.other_failures] == [("pay cash", "no till")]
    assert "- 'Pay by card': 'ValueError: bad total 2'" in avoid.render()
    assert not Recorder("bot", project="other").task("t").forbidden_approaches(10)
    assert not Recorder("bot").task("u").forbidden_approaches(10)


@pytest.mark.parametrize(
    "attempts",
    [
        [("a", "no seat"), ("a", "no money")],
        [("a", "no seat"), ("b", "no seat")],
        [("a", TimeoutError()), ("a", TimeoutError())],
        [("a", "HTTP 429"), ("a", "HTTP 429")],
        [("a", None), ("a", None)],
        [(None, "no seat"), (None, "no seat")],
    ],
)
def test_other_failures_forbid_nothing(home, attempts):
    rec = Recorder("bot")
    for approach, error in attempts:
        fail(rec, approach, error)
    for _ in ("before shipping", "after"):
        avoid = rec.task("t").forbidden_approaches(10)
        assert (avoid, len(avoid.other_failures)) == ([], 2)
        assert rec.flush()


def test_an_attempt_counts_once_and_a_later_success_retracts_it(home):
    rec = Recorder("bot")
    for forbidden in ([], ["a"]):
        with rec.task("t", approach="a") as task:
            for _ in range(2):
                with task.tool("book") as call:
                    call.fail("no seat")
        with rec.task("t", resume=True) as task:
            task.finish(success=False)
        assert rec.flush()
        assert task.forbidden_approaches(10).approaches == forbidden
    rec.outcome("t", success=True)
    assert rec.flush()
    assert task.forbidden_approaches(10) == []


def test_with_the_store_away_it_gives_what_this_process_knows():
    for agent in ("small", "large"):
        fail(Recorder(agent), "a", "no seat for password=hunter2")
    rec = Recorder("bot")
    avoid = rec.task("t").forbidden_approaches()
    assert (avoid.approaches, avoid[0].error, avoid.current) == (["a"], "no seat for password=<secret>", False)
    assert rec.common_failures() == rec.cross_agent_failures() == []
