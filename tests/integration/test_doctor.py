import json
import os
import socket
import uuid

import pytest

from nightschool import Recorder
from nightschool.models import health, settings
from tests.harness import cli, invoke, run_agent


def problems(code=1):
    findings = json.loads(cli("doctor", "--json", code=code).stdout)
    return {found["check"]: found["detail"] for found in findings if found["status"] == "problem"}


def test_a_backlog_is_a_problem_until_it_is_shipped(home):
    run_agent("Recorder('bot').record(ZEROS, 'tool', ZEROS)", env=os.environ | {"NIGHTSCHOOL_DATABASE_URL": ""})
    assert list(problems()) == ["spool"]
    invoke("wm", "status")
    assert problems(code=0) == {}


def test_dropped_events_and_a_failed_cycle_are_problems(store):
    rec = Recorder("bot")
    rec.record([], "tool", [])
    assert rec.flush()
    health.note_run(store, "cycle", uuid.uuid4(), "the disk is full")
    found = problems()
    assert "1 invalid" in found["dropped events"]
    assert "the disk is full" in found["last cycle"]


def test_an_overdue_cycle_is_a_problem(store):
    settings.apply(store, None)
    store.execute("UPDATE nightschool.settings SET at = now() - interval '2 days'")
    assert "none since it was due" in problems()["last cycle"]


@pytest.mark.parametrize("url", ["postgresql://app:hunter2@127.0.0.1:{port}/db", "mysql://app:hunter2@127.0.0.1/db"])
def test_a_wrong_url_gets_one_line_without_the_password(monkeypatch, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("NIGHTSCHOOL_DATABASE_URL", url.format(port=closed.getsockname()[1]))
        said = [
            cli("up", "--detach", "--port", 0, code=1).stderr,
            cli("wm", "status", code=1).stderr,
            problems()["store"],
        ]
    assert all(len(text.splitlines()) == 1 and "hunter2" not in text for text in said)
