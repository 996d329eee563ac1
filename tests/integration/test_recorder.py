"""What the recorder's calls put in the store."""

import asyncio
import logging
import threading
from datetime import UTC, datetime, timedelta

import pytest

from nightschool import Recorder, get_world_model
from tests.harness import ZEROS, exported, run_agent

pytestmark = pytest.mark.usefixtures("home")


def outcomes():
    return [(row["task"], row["attempt"], row["success"]) for row in exported("outcomes")]


def test_each_tool_call_is_one_transition_with_its_own_states():
    with Recorder("bot").task("t") as task:
        with task.tool("search"):
            task.note(tokens=5_000, recall=0.7)
        with task.tool("lookup") as call:
            call.fail("Error: no such order")
        with task.tool("search"):
            pass
    rows = exported("transitions")
    assert [(row["action"], row["ok"], row["previous"]) for row in rows] == [
        ("search", True, None),
        ("lookup", False, "search"),
        ("search", True, "lookup"),
    ]
    assert [row["state_before"] for row in rows] == [ZEROS, rows[0]["state_after"], rows[1]["state_after"]]
    assert [row["state_after"] for row in rows] == [
        pytest.approx(state, abs=0.01)
        for state in (
            [0.05, 0, 0, 0.05, 0.7, 0.05, 1, 1],
            [0.1, 0.5, 0, 0.05, 0.7, 0.1, 1, 0],
            [0.1, 1 / 3, 0, 0.05, 0.7, 0.15, 0, 1],
        )
    ]
    assert [(row["tool"], row["message"]) for row in exported("failures")] == [("lookup", "Error: no such order")]


def test_an_exception_fails_the_call_and_the_attempt_and_is_raised():
    with pytest.raises(KeyError), Recorder("bot").task("t") as task, task.tool("lookup"):
        raise KeyError("order")
    assert [row["ok"] for row in exported("transitions")] == [False]
    assert [(row["tool"], row["error_type"]) for row in exported("failures")] == [
        ("lookup", "KeyError"),
        (None, "KeyError"),
    ]
    assert outcomes() == [("t", 1, False)]


@pytest.mark.parametrize("stop", [asyncio.CancelledError, KeyboardInterrupt])
def test_cancellation_and_interrupts_are_not_failures(stop):
    with pytest.raises(stop), Recorder("bot").task("t") as task, task.tool("lookup"):
        raise stop
    assert (exported("transitions"), exported("failures"), outcomes()) == ([], [], [("t", 1, None)])


def test_parallel_async_calls_take_their_state_at_their_start():
    rec = Recorder("bot")

    @rec.tool
    async def fetch(value):
        await asyncio.sleep(0.01)
        return value

    async def work(name):
        async with rec.task(name) as task:
            assert await asyncio.gather(fetch(1), fetch(2)) == [1, 2]
            task.finish(success=True)

    async def main():
        await asyncio.gather(work("a"), work("b"))
        return await rec.aflush(), await rec.arefresh(), await rec.aready(), await rec.aclose()

    assert asyncio.run(main()) == (True,) * 4
    rows = exported("transitions")
    assert sorted((row["task"], row["state_after"][5]) for row in rows) == [
        ("a", 0.05),
        ("a", 0.1),
        ("b", 0.05),
        ("b", 0.1),
    ]
    assert all(row["state_before"] == ZEROS and row["previous"] is None for row in rows)


def test_a_decorated_tool_keeps_its_face_and_records_outside_a_task_too():
    rec = Recorder("bot")

    @rec.tool("renamed")
    def add(left, right):
        """Add."""
        return left + right

    with rec.task("t", agent="specialist"):
        assert add(1, right=2) == 3
    add(1, 2)
    assert (add.__name__, add.__doc__) == ("add", "Add.")
    assert [(row["agent"], row["task"], row["action"]) for row in exported("transitions")] == [
        ("bot", None, "renamed"),
        ("specialist", "t", "renamed"),
    ]


def test_a_tool_that_does_its_work_later_is_judged_by_that_work():
    rec = Recorder("bot")

    async def broken():
        raise ValueError

    def lines():
        yield 1
        raise ValueError

    async def stream():
        yield 1
        raise ValueError

    async def drain():
        return [item async for item in rec.tool(stream)()]

    hidden = rec.tool("hidden")(lambda: broken())
    for use in (lambda: asyncio.run(hidden()), lambda: list(rec.tool(lines)()), lambda: asyncio.run(drain())):
        with pytest.raises(ValueError, match=r"^$"):
            use()
    assert [(row["action"], row["ok"]) for row in exported("transitions")] == [
        (name, False) for name in ("hidden", "lines", "stream")
    ]


def test_the_same_id_is_a_retry_and_resume_continues_the_open_attempt():
    rec = Recorder("bot")
    with rec.task("t") as task:
        task.finish(success=False)
    with rec.task("t", resume=True) as task, task.tool("search"):
        pass
    with rec.task("t", resume=True) as task:
        assert task.previous == "search"
    run_agent("with Recorder('bot').task('t', resume=True) as task: task.finish(success=True)")
    assert [(row["success"], row["turns"]) for row in exported("outcomes")] == [(False, 1), (True, 3)]


def test_the_latest_outcome_by_event_time_stands():
    rec, now = Recorder("bot"), datetime.now(UTC)
    with rec.task("t") as task:
        task.finish(success=True, quality=0.9)
    rec.outcome("t", success=False, at=now + timedelta(hours=2))
    rec.outcome("t", success=True, at=now + timedelta(hours=1))
    rec.outcome("t", quality=0.2, at=now + timedelta(hours=3))
    assert [(row["success"], row["quality"]) for row in exported("outcomes")] == [(False, 0.2)]


def test_an_outcome_before_its_task_is_joined_later_and_projects_stay_apart():
    Recorder("feedback").outcome("t", success=True)
    Recorder("feedback", project="other").outcome("t", success=False)
    with Recorder("bot").task("t"):
        pass
    assert [(row["project"], row["agent"], row["success"]) for row in exported("outcomes")] == [
        ("default", "bot", True),
        ("other", None, False),
    ]


def test_a_bad_score_or_odd_text_does_not_cost_the_outcome():
    rec = Recorder("bot")
    with rec.task("nul\0" + "x" * 5_000, approach="lone \ud800") as task:
        task.finish(success=False, quality=float("nan"), error="nul \0")
    assert [(row["success"], row["quality"]) for row in exported("outcomes")] == [(False, None)]
    assert len(exported("failures")) == 1
    assert rec.stats()["dropped"] == {"invalid": 1}


def test_secrets_are_masked_before_the_spool(home):
    rec = Recorder("bot", scrub=lambda text: text.replace("Ada", "<name>"))
    with rec.task("t", approach="mail ada@example.com") as task:
        task.finish(error="Ada sent password=hunter2")
    spooled = b"".join(path.read_bytes() for path in home.spool.iterdir())
    assert b"mail <email>" in spooled
    assert b"<name> sent password=<secret>" in spooled


def test_text_is_withheld_when_the_users_scrub_fails():
    with Recorder("bot", scrub=lambda text: 1 / 0).task("t") as task:
        task.finish(error="private")
    assert [row["message"] for row in exported("failures")] == ["<withheld>"]


def test_names_are_kept_as_given(home):
    names = ["reagent", "re", "team/bot", "../x", "Bot", "bot", "日本 語", "a'b\"c\\", ""]
    for name in names:
        rec = Recorder(name, mode="shadow")
        rec.record(ZEROS, "tool", ZEROS)
        assert rec.flush()
    assert sorted(row["agent"] for row in exported("transitions")) == sorted(names)
    assert [path.name for path in home.root.parent.iterdir()] == ["home"]


def test_off_makes_no_file_thread_or_connection(home):
    threads = set(threading.enumerate())
    rec = Recorder("bot", mode="off")
    rec.record(ZEROS, "tool", ZEROS)
    rec.tool(lambda: None)()
    assert (rec.advise(ZEROS, ["a", "b"]), rec.predict(ZEROS, "a"), rec.stats()["stage"]) == (None, None, "cold")
    assert (rec.refresh(), rec.flush(), rec.close()) == (True, True, True)
    assert set(threading.enumerate()) <= threads
    assert not home.root.exists()


def test_off_still_records_tasks_and_outcomes():
    with Recorder("bot", mode="off").task("t") as task, task.tool("search"):
        task.finish(success=True)
    assert (exported("transitions"), outcomes()) == ([], [("t", 1, True)])


@pytest.mark.parametrize("variable", ["NIGHTSCHOOL_MODE", "AITHER_AGENT_WM"])
def test_the_environment_overrides_the_mode(monkeypatch, variable):
    assert get_world_model("bot") is None
    monkeypatch.setenv(variable, " Shadow ")
    assert Recorder("bot", mode="off").mode == "shadow"
    model = get_world_model("bot")
    assert model is get_world_model("bot")
    assert (model.bootstrap(), model.save(), model.load()) == ("cold", True, True)


def test_an_invalid_mode_means_off_with_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("NIGHTSCHOOL_MODE", "lern")
    assert [Recorder("bot").mode, Recorder("bot").mode, get_world_model("bot")] == ["off", "off", None]
    assert ["'lern'" in record.message for record in caplog.records if record.levelno == logging.WARNING] == [True]


def test_a_misspelt_goal_is_refused():
    with pytest.raises(ValueError, match="'sucess' is not a state dimension"):
        Recorder("bot", goal={"sucess": 1})


def test_tasks_with_no_id_are_apart():
    rec = Recorder("bot")
    assert rec.task(None).id != rec.task(None).id


def test_a_forbidden_approach_is_recognised_although_it_is_stored_masked():
    rec, approach = Recorder("bot"), "email bob@example.com"
    for _ in range(2):
        with rec.task("t", approach=approach) as task:
            task.finish(error="no such mailbox")
    assert approach in rec.task("t").forbidden_approaches()
