"""The tabular backend, redaction, extra dimensions, and who chooses the backend."""

import json
import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from nightschool import Recorder, get_world_model
from nightschool.exceptions import NightschoolError
from nightschool.recorder.redaction import KEY_FILE, Redactor
from tests.backends import AFFECT, configure, moods, status, train, work
from tests.harness import ZEROS, count, exported, invoke

pytestmark = pytest.mark.usefixtures("home")
ELSEWHERE = [0.9] * 8
RATES = {"payroll_export": 0.9, "flaky": 0.2}


def record(rec, state, action, worked, failed):
    for ok in random.Random(0).sample([True] * worked + [False] * failed, worked + failed):
        rec.record(state, action, state, ok)


def test_a_table_recalls_generalises_and_abstains():
    rec = Recorder("bot", mode="shadow", backend="tabular")
    record(rec, ZEROS, "once", 1, 0)
    for _ in range(10):
        record(rec, [0.04] * 8, "good", 9, 1)
        record(rec, [0.06] * 8, "good", 0, 1)
        record(rec, ZEROS, "bad", 1, 9)
    train(rec)
    candidates = ["bad", "new", "once", "good"]
    here, there = rec.advise(ZEROS, candidates), rec.advise(ELSEWHERE, candidates)
    assert here["order"] == there["order"] == ["good", "new", "once", "bad"]
    assert (here["scores"], here["unknown"], here["backend"]) == ({"bad": 0.1, "good": 0.9}, ["new", "once"], "tabular")
    assert (here["sources"]["good"], here["support"]["good"]) == ("RECALLED", 100)
    assert (there["sources"]["good"], there["scores"]["good"]) == ("GENERALIZED", 90 / 110)
    assert there["confidence"]["bad"] == here["confidence"]["bad"] / 2
    assert rec.advise([0.1] * 8, candidates)["order"] == ["new", "once", "bad", "good"]
    assert rec.advise(ZEROS, ["new", "once"]) is None
    assert [rec.advise(state, candidates) for state in ([0.0] * 7, None, [float("nan")] * 8)] == [None] * 3
    assert rec.predict(ZEROS, "good") == pytest.approx(ZEROS)
    assert (status()["backend"], status()["stage"], status()["actions"]) == ("tabular", "trained", 2)
    assert Recorder("Bot", mode="shadow", backend="tabular").advise(ZEROS, candidates) is None


def test_awdks_variable_selects_the_table_and_its_marks_count_as_failures(monkeypatch):
    monkeypatch.setenv("AITHER_AGENT_WM", "shadow")
    monkeypatch.setenv("AITHER_AGENT_WM_BACKEND", " AWM ")
    monkeypatch.setenv("AITHER_AGENT_WM_ALLOWED_ACTIONS", "good, other")
    model = get_world_model("bot")
    for action in ["good", "guarded[denied]"] * 30:
        model.record(ZEROS, action, ZEROS)
    train(model)
    assert model.advise(ZEROS, ["guarded", "good"])["scores"] == {"guarded": 0.0, "good": 1.0}
    assert {row["action"][:9] for row in exported("transitions")} == {"good", "redacted:"}


def test_a_table_that_loses_to_an_empty_one_gives_way_and_status_says_why():
    rec = Recorder("bot", mode="shadow", backend="tabular")
    for index in range(100):
        rec.record(ZEROS, "ab"[index % 2], ELSEWHERE, index < 80)
    train(rec)
    assert rec.advise(ZEROS, "ab")["backend"] == status()["backend"] == rec.stats()["backend"] == "builtin"
    assert "default/bot: fell back from tabular: its held-out error" in invoke("wm", "status")


@pytest.mark.parametrize("options", [{"backend": "tabular"}, {"redact": True}])
def test_no_plain_name_is_kept_anywhere(home, store, options):
    rec = work(Recorder("bot", mode="shadow", **options), RATES, 100)
    with pytest.raises(OSError, match="payroll_export"), rec.task("t") as task, task.tool("payroll_export"):
        raise OSError("run_payroll_export() timed out")
    spooled = b"".join(path.read_bytes() for path in home.spool.iterdir())
    train(rec)
    assert rec.advise(ZEROS, ["flaky", "payroll_export"], "flaky")["order"] == ["payroll_export", "flaky"]
    assert rec.predict(ZEROS, "payroll_export")[7] > 0.6
    assert task.previous == "payroll_export"

    tables = store.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'nightschool'").fetchall()
    stored = str([store.execute(f"SELECT t::text FROM nightschool.{name} t").fetchall() for (name,) in tables])
    cached = "".join(path.read_text() for path in home.advice.iterdir())
    key, hidden = (home.root / KEY_FILE).read_text().strip(), rec._backend.stored_name("payroll_export")
    for text in (stored, cached, spooled.decode("latin-1")):
        assert hidden in text
        assert not any(secret in text for secret in ("payroll", "flaky", key))
    assert count(store, "failures", f"tool = '{hidden}'") == count(store, "failures", "echo") == 1


def test_redaction_can_be_switched_off_or_begun_late():
    train(work(Recorder("bot", backend="tabular", redact=False), RATES, 100))
    assert {row["action"] for row in exported("transitions")} == set(RATES)
    assert set(Recorder("bot", mode="shadow", backend="tabular").advise(ZEROS, RATES)["scores"]) == set(RATES)


def test_a_lost_key_gives_no_advice_and_a_shared_one_restores_it(home, monkeypatch):
    train(work(Recorder("bot", backend="tabular"), RATES, 100))
    key = (home.root / KEY_FILE).read_text()
    (home.root / KEY_FILE).unlink()
    assert Recorder("bot", mode="shadow", backend="tabular").advise(ZEROS, RATES) is None
    monkeypatch.setenv("NIGHTSCHOOL_REDACTION_KEY", key)
    assert Recorder("bot", mode="shadow", backend="tabular").advise(ZEROS, RATES)["order"] == list(RATES)


def test_those_who_race_to_make_the_key_end_with_one_private_file(bare_home):
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: Redactor(bare_home).stored("tool"), range(32)))) == 1
    (path,) = bare_home.root.iterdir()
    assert (path.name, stat.S_IMODE(path.stat().st_mode)) == (KEY_FILE, 0o600)


def test_a_short_key_is_never_used(bare_home, monkeypatch, caplog):
    monkeypatch.setenv("AITHER_AGENT_WM_REDACTION_SALT", "short")
    (bare_home.folder() / KEY_FILE).write_text("")
    assert Redactor(bare_home).stored("tool").startswith("redacted:")
    assert "16 bytes or more" in caplog.text
    assert "ends with this process" in caplog.text


def test_the_operator_overrules_the_environment_which_overrules_the_argument(tmp_path, monkeypatch):
    configure(tmp_path, '[world_model]\nbackend = "tabular"')
    train(work(Recorder("bot"), RATES, 100))
    assert status()["backend"] == "tabular"
    assert Recorder("bot", backend="builtin").flush()
    assert (status()["backend"], status()["fallback"]) == (
        "tabular",
        "fell back from builtin: it has not been fitted yet",
    )
    monkeypatch.setenv("NIGHTSCHOOL_BACKEND", "fleet")
    assert Recorder("bot", backend="builtin").flush()
    assert status()["requested_backend"] == "fleet"
    configure(tmp_path, '[world_model.agents.bot]\nbackend = "builtin"')
    rec = train(Recorder("bot", mode="shadow"))
    assert (rec.advise(ZEROS, RATES)["backend"], status()["backend"], status()["fallback"]) == (
        "builtin",
        "builtin",
        None,
    )


def test_extra_dimensions_are_learned_from_the_rows_that_have_them_and_weigh_in_the_goal(tmp_path):
    work(Recorder("bot"), {"cheer": 1, "scold": 1}, 300)
    rec = train(moods(Recorder("bot", mode="shadow", dimensions=AFFECT, goal={"valence": 1}), 60))
    state = rec.observe({"valence": 0.5, "arousal": 7})
    assert state[8:10] == [0.5, 1.0]
    assert rec.predict(state, "cheer")[8] == pytest.approx(0.7, abs=0.03)
    assert rec.advise(state, ["scold", "cheer"])["order"] == ["cheer", "scold"]
    assert rec.advise(ZEROS, ["scold", "cheer"]) is None
    assert status()["state_dim"] == rec.stats()["state_dim"] == 13
    assert "valence" in invoke("wm", "inspect", "bot")
    assert len(Recorder("bot").predict(ZEROS, "cheer")) == 8

    configure(tmp_path, '[world_model.agents.bot]\ndimensions = ["valence"]\ngoal = {valence = -1}')
    reordered = train(Recorder("bot", mode="shadow", dimensions=AFFECT[::-1]))
    assert reordered.advise(reordered.observe({"valence": 0.5}), ["cheer", "scold"])["order"] == ["scold", "cheer"]
    invoke("wm", "export", "bot", tmp_path / "awdk")
    assert {len(bias) for bias in json.loads((tmp_path / "awdk/bot.wm.json").read_text())["bias"].values()} == {8}


def test_extra_dimensions_go_through_tasks_and_imports(tmp_path):
    rec = Recorder("bot", dimensions=["valence"])
    with rec.task("t") as task:
        task.note(valence=0.25, valnce=1)
        with task.tool("cheer"):
            task.note(valence=3)
    rec.record(ZEROS, "short", ZEROS)
    rec.record([*ZEROS, float("nan")], "nan", [*ZEROS, 0])
    assert rec.flush()
    assert rec.stats()["dropped"] == {"invalid": 3}
    (tmp_path / "copy.jsonl").write_text(invoke("export", "transitions"))
    invoke("import", tmp_path / "copy.jsonl", "--project", "other")
    assert [(row["task"], row["extras"]) for row in exported("transitions")] == [("t", {"valence": [0.25, 1.0]})] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimensions": "valence"}, "an ordered list of names"),
        ({"dimensions": ["success"]}, "already has a dimension 'success'"),
        ({"dimensions": ["a b"]}, "cannot name a dimension"),
        ({"dimensions": [f"d{index}" for index in range(25)]}, "may add 24"),
        ({"goal": {"valence": 1}}, "not a state dimension"),
        ({"backend": ""}, "is not a backend"),
    ],
)
def test_a_bad_choice_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        Recorder("bot", **options)


def test_a_goal_in_the_settings_may_name_only_listed_dimensions(tmp_path):
    with pytest.raises(NightschoolError, match="'valnce' is not a state dimension"):
        configure(tmp_path, '[world_model.agents.bot]\ndimensions = ["valence"]\ngoal = {valnce = 1}')
