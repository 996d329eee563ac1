"""The whole loop: eight agent processes, and the flows that `nightschool up` serves."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack

import pytest

from nightschool.models import settings
from nightschool.models.store import connect
from tests.harness import agent_command, invoke

DEFAULT = "Classify this ticket: {ticket}"
BETTER = "```\n| <b>Think</b>, then classify {ticket}"

# For each line of input, a worker runs that many tasks and prints how often it was served each text.
WORKER = f"""
    import collections, json, random, uuid
    rec = Recorder("triager", project="evolution")
    for line in sys.stdin:
        assert rec.refresh(30)
        served = collections.Counter()
        for _ in range(int(line)):
            with rec.task(uuid.uuid4().hex) as task:
                text = task.prompt("triage", {DEFAULT!r})
                task.finish(success=random.random() < (0.8 if text == {BETTER!r} else 0.5))
            served[text] += 1
        assert rec.flush(30)
        print(json.dumps(served), flush=True)
"""


@pytest.fixture
def eager_settings(service, tmp_path):
    with connect(service.home) as store:
        before = store.execute("SELECT body::text FROM nightschool.settings WHERE source = 'file'").fetchone().body
        (file := tmp_path / "eager.toml").write_text("[evolution]\noutcome_window_hours = 0\nmutation_rate = 1\n")
        settings.apply(store, file)
        yield
        store.execute("UPDATE nightschool.settings SET body = %s WHERE source = 'file'", (before,))


@pytest.fixture
def work(service):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen(agent_command(WORKER), **options)) for _ in range(8)]

        def run(tasks):
            for worker in workers:
                print(tasks, file=worker.stdin, flush=True)
            return sum((Counter(json.loads(worker.stdout.readline())) for worker in workers), Counter())

        yield run


@pytest.mark.usefixtures("eager_settings")
def test_a_better_prompt_is_promoted_rolled_back_and_followed_by_the_next_round(service, work):
    def run(flow, **parameters):
        state, artifact = service.finished(service.trigger(flow, project="evolution", **parameters))
        assert state == "COMPLETED", artifact
        return artifact

    assert work(1) == {DEFAULT: 8}
    invoke("prompts", "propose", "triage", "-", "--project", "evolution", input=BETTER)
    served = work(200)
    artifact = run("evaluate-prompts")
    assert "**promoted**" in artifact
    assert "points (90% interval +" in artifact
    assert f"````diff\n--- version 1\n+++ version 2\n@@ -1 +1,2 @@\n-{DEFAULT}\n+```\n" in artifact
    evidence = json.loads(invoke("prompts", "show", "triage", "--project", "evolution", "--json"))["test"]["evidence"]
    assert {DEFAULT: evidence["control"]["outcomes"], BETTER: evidence["variant"]["outcomes"]} == served
    assert work(20) == {BETTER: 160}

    assert "from version 2 to version 1" in run("rollback-prompt", name="triage", by="Ann", reason="tone")
    assert work(20) == {DEFAULT: 160}

    assert "it has just started" in run("evaluate-prompts")
    served = work(20)
    assert len(served) == 2
    assert DEFAULT in served
    assert BETTER not in served
