import gzip
import json
import random
import re

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightschool import Recorder
from nightschool.cli.root import root
from nightschool.exceptions import NightschoolError
from nightschool.formats.state import DIMENSIONS
from nightschool.importers import files
from nightschool.importers.loading import Importer
from tests.harness import ZEROS, count, exported, invoke
from tests.simulation import simulate

pytestmark = pytest.mark.usefixtures("home")


def ask(*calls):
    return {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": name}} for id, name in calls]}


def answer(id, content="private result", **flags):
    return {"role": "tool", "tool_call_id": id, "content": content, **flags}


RUN = {
    "id": "r1",
    "agent": "bot",
    "success": True,
    "messages": [
        {"role": "user", "content": "héllo"},
        ask(("1", "unanswered")),
        ask(("1", "search"), ("2", "book")),
        answer("2", [{"type": "text", "text": "Error: full, mail ada@example.com"}]),
        answer("1"),
        ask(("1", "pay")),
        answer("1", "declined", is_error=True),
    ],
}
STEPS = [("book", False, None), ("search", True, "book"), ("pay", False, "search")]
LINE = json.dumps(RUN, ensure_ascii=False)


def steps():
    return [(row["action"], row["ok"], row["previous"]) for row in exported("transitions")]


def test_a_run_is_stored_once_whatever_file_it_comes_in(tmp_path):
    (tmp_path / "runs.jsonl").write_text(LINE)
    invoke("import", tmp_path / "runs.jsonl")
    assert steps() == STEPS
    (tmp_path / "again.json").write_text(json.dumps([RUN], indent=2))
    assert "new records: 0" in invoke("import", tmp_path / "again.json")
    assert [(row["task"], row["agent"], row["success"]) for row in exported("outcomes")] == [("r1", "bot", True)]
    assert [row["message"] for row in exported("failures")] == ["Error: full, mail <email>", "declined"]


def test_equal_runs_in_one_file_both_count_and_a_grown_file_adds_only_what_is_new(tmp_path, store):
    path = tmp_path / "runs.jsonl"
    for copies in (2, 2, 3):
        path.write_text(f"{LINE}\n" * copies)
        invoke("import", path)
        assert count(store, "transitions") == 3 * copies


def test_calls_that_share_a_time_are_not_taken_for_one(tmp_path, store):
    path = tmp_path / "bot.jsonl"
    call = {"state_before": ZEROS, "action": "a", "state_after": ZEROS, "at": "2026-01-13T09:00:00Z"}
    calls = [call, call | {"task": "t"}, call | {"state_after": [1.0] * 8}]
    for number in (1, 3):
        path.write_text(json.dumps(calls[:number]))
        invoke("import", path)
        assert count(store, "transitions") == number


def test_agent_project_and_pattern_are_options(tmp_path):
    (tmp_path / "runs.jsonl").write_text(LINE)
    invoke("import", tmp_path, "--agent", "team/bot", "--project", "shop", "--error-pattern", "private")
    assert [(row["project"], row["agent"], row["ok"]) for row in exported("transitions")] == [
        ("shop", "team/bot", ok) for ok in (True, False, False)
    ]


def test_bad_records_are_reported_by_position_and_cost_only_themselves(tmp_path):
    lines = [b"{not json", LINE.encode(), b'{"messages": 3}', b"7", b'{"id": "\xe9"}', b"[" * 100_000]
    (tmp_path / "runs.jsonl").write_bytes(b"\n".join(lines))
    complaints = CliRunner().invoke(root, ["import", str(tmp_path / "runs.jsonl")]).stderr.splitlines()
    causes = ["1: not valid JSON", "3: messages", "4: expected an object", "5: this is not UTF-8", "6: the JSON nests"]
    assert all(f"runs.jsonl, line {cause}" in line for cause, line in zip(causes, complaints, strict=True))
    assert steps() == STEPS


@pytest.mark.parametrize("content", ['{"level": "info", "message": "started"}\n', LINE + "\n" + LINE[:40]])
def test_outside_a_log_a_strange_or_torn_record_is_bad(tmp_path, content):
    (tmp_path / "runs.jsonl").write_text(content)
    with pytest.raises(NightschoolError, match="bad records: 1"):
        invoke("import", tmp_path)


def test_damaged_and_oversized_files_say_why(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE", 100)
    monkeypatch.setattr(files, "MAX_DOCUMENT", 200)

    def read(name, content):
        (tmp_path / name).write_bytes(content)
        return [(position, str(value)) for position, value in files.read_records(tmp_path / name)]

    assert "cut short" in read("a.gz", gzip.compress(b"{}\n" * 9)[:-9])[-1][1]
    assert "write it as JSON Lines" in read("c", b"[" + b"1," * 200 + b"1]")[0][1]
    assert read("d", b'{"a": "' + b"x" * 300 + b'"}\n{}')[1:] == [("line 2", "{}")]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(["tool", "warm"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    "messages",
                    "role",
                    "tool_calls",
                    "function",
                    "name",
                    "id",
                    "content",
                    "error",
                    "reward",
                    "state_before",
                    "bias",
                    "stage",
                    "n",
                ]
            ),
            inner,
        )
    ),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(json_values, max_size=10))
def test_no_json_crashes_the_importer(tmp_path, store, records):
    (tmp_path / "any.json").write_text(json.dumps(records))
    tally = Importer(store, "default", None, re.compile("Error"), print).read(tmp_path / "any.json", print)
    assert tally.records + tally.known + tally.bad + tally.checkpoints >= len(records)


def test_importing_after_a_reset_restores_the_transitions_and_doubles_nothing_else(tmp_path, store):
    (tmp_path / "runs.jsonl").write_text(LINE)
    invoke("import", tmp_path)
    invoke("wm", "reset", "bot", "--yes")
    invoke("import", tmp_path)
    invoke("import", tmp_path)
    assert (steps(), count(store, "outcomes"), count(store, "failures")) == (STEPS, 1, 2)


def test_the_public_runs_give_exact_counts(data, store):
    for _ in range(2):
        invoke("import", data / "runs")
        tau = "agent = 'tau-bench-airline'"
        counts = [
            count(store, "transitions", where)
            for where in (tau, f"{tau} AND NOT ok", f"NOT {tau}", f"NOT {tau} AND NOT ok")
        ]
        assert counts == [1_164, 73, 9_691, 378]
    assert (count(store, "attempts"), count(store, "attempts", "success")) == (200 + 2_756, 84 + 1_588)


def checkpoint(**changes):
    stats = {"count": 150, "sum_delta": [0.0] * 7 + [30.0]}
    return {
        "version": 1,
        "agent_id": "agent.atlas",
        "backend": "builtin",
        "stage": "trained",
        "n": 300,
        "last_trained_n": 300,
        "state_dims": DIMENSIONS,
        "goal": {"success": 2.0},
        "action_stats": {"Search": stats, "book": stats},
        "bias": {"Search": [0.0] * 7 + [0.9], "book": [0.0] * 7 + [0.4]},
        "gain": {"Search": [0.0] * 7 + [-1.0], "book": [0.0] * 7 + [-1.0]},
    } | changes


def test_an_awdk_checkpoint_is_served_and_exported_as_it_came(tmp_path, monkeypatch):
    monkeypatch.setenv("AITHER_AGENT_WM_DIR", str(tmp_path))
    (path := tmp_path / "agent.atlas.wm.json").write_text(json.dumps(checkpoint(), indent=2))
    invoke("import")
    rec = Recorder("agent.atlas", mode="shadow")
    assert rec.refresh()
    assert rec.advise([0.5] * 8, ["book", "Search"])["scores"] == pytest.approx({"Search": 0.8, "book": -0.2})

    path.unlink()
    invoke("wm", "export", "agent.atlas")
    written = json.loads(path.read_text())
    same = ("version", "agent_id", "backend", "stage", "n", "last_trained_n", "action_stats", "bias", "gain")
    assert {key: written[key] for key in same} == {key: checkpoint()[key] for key in same}
    assert (written["goal"]["success"], written["state_dim"]) == (2.0, 8)


def test_a_checkpoint_that_loses_to_doing_nothing_is_not_served(tmp_path):
    (tmp_path / "agent.atlas.wm.json").write_text(json.dumps(checkpoint()))
    line = json.dumps({"state_before": ZEROS, "action": "book", "state_after": ZEROS, "ok": False})
    (tmp_path / "agent.atlas.transitions.jsonl").write_text(f"{line}\n" * 30)
    assert "loses to doing nothing" in invoke("import", tmp_path)
    assert Recorder("agent.atlas").predict(ZEROS, "book") is None


def test_an_exported_agent_imports_into_another_project(tmp_path):
    rec, rng = Recorder("../x"), random.Random(0)
    for row in simulate(rng, rng.choices([("a", 0.9), ("b", 0.3)], k=300), 5):
        rec.record(*row[:5])
    invoke("wm", "train", "../x")
    invoke("wm", "export", "../x", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 2
    assert "already imported: 300" in invoke("import", tmp_path / "out")
    invoke("import", tmp_path / "out", "--project", "copy")
    rows = [[row | {"project": 0} for row in exported("transitions", "--project", p)] for p in ("default", "copy")]
    assert rows[0] == rows[1]
    copy = Recorder("../x", project="copy", mode="shadow")
    assert copy.refresh()
    assert copy.advise(ZEROS, ["b", "a"])["order"] == ["a", "b"]
