"""Cycles on a real Prefect server and real process workers, with simulated agents and real kills."""

import os
import time
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import Figure
from nightschool import Recorder
from nightschool.deployments.health import examine
from nightschool.home import Home
from nightschool.models.store import connect
from tests.fleet import learned, record_day, running_fleet, stalled
from tests.harness import eventually

_PATIENT = 600


def database(home: Home, name: str, template: str = "template0") -> str:
    with connect(replace(home, outside_url=None)) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return home.address_file.read_text().replace("///postgres?", f"///{name}?")


def _record(url: str, projects: int, agents: int, tasks: int = 20) -> None:
    os.environ["NIGHTSCHOOL_DATABASE_URL"] = url
    record_day(projects, agents, tasks)
    Recorder("any").close()


def kills(home: Home) -> Iterator[Figure]:
    """Killing the worker of a cycle.

    On a real Prefect server and real process workers, with simulated agents. The test suite kills the worker of a
    shard.
    """
    with running_fleet(home.folder("fleet"), database(home, "shared"), quick=True) as fleet:
        fleet.deploy("--shards", 2)
        _record(fleet.url, projects=6, agents=5)
        alone = database(home, "alone", template="shared")

        fleet.start_worker("only", limit=1, url=alone)
        state, _ = fleet.finished(fleet.trigger("cycle", patience=1))
        yield Figure("one worker with --limit 1: cycles completed", state == "COMPLETED", "of 1", at_least=1)
        fleet.kill_worker("only")

        fleet.start_worker("first", limit=1)
        with stalled(fleet.url, 1, 2) as first_stops, stalled(fleet.url, 2, 2) as second_stops:
            run = fleet.trigger("cycle", patience=_PATIENT)
            eventually(lambda: fleet.state(run) != "SCHEDULED", _PATIENT)
            fleet.start_worker("second", limit=3)
            first_stops(), second_stops()
            fleet.kill_worker("first")
        killed = time.monotonic()
        eventually(lambda: fleet.state(run) != "RUNNING", _PATIENT)
        yield Figure("seconds until a killed cycle is scheduled again", time.monotonic() - killed, "by its shards")
        eventually(lambda: fleet.state(run) in ("COMPLETED", "FAILED"), _PATIENT)
        attempts = fleet.server.get(f"/flow_runs/{run}")["run_count"]
        detail = f"in {attempts} attempts"
        yield Figure("killed cycles completed", fleet.state(run) == "COMPLETED", detail, at_least=1)
        ours, theirs = learned(fleet.url), learned(alone)
        equal = sum(ours.get(key) == body for key, body in theirs.items()) / len(ours | theirs)
        yield Figure("share of advice equal to one worker's", equal, f"{len(theirs)} versions", at_least=1)

        _record(fleet.url, projects=6, agents=5)
        with stalled(fleet.url, 1, 1) as stops:
            runs = [fleet.trigger("cycle", shards=1) for _ in range(2)]
            stops()
            eventually(lambda: all(fleet.state(run) == "RUNNING" for run in runs), _PATIENT)
        completed = sum(fleet.finished(run)[0] == "COMPLETED" for run in runs)
        yield Figure("two cycles at once: completed", completed, "of 2", at_least=2)
        models = [key for key in learned(fleet.url).keys() - ours.keys() if key[1] == "world_model"]
        yield Figure("two cycles at once: refits for each agent", len(models) / 30, "", at_least=1, at_most=1)


def doctor(home: Home) -> Iterator[Figure]:
    """`doctor` on a large store.

    Simulated transitions of 1,000 agents.
    """
    times = []
    with connect(home) as store:
        store.execute("INSERT INTO nightschool.agents SELECT 'shop', 'bot-' || n FROM generate_series(1, 1000) n")
        for first, last in ((1, 1_000), (1_001, 10_000)):
            store.execute(
                """INSERT INTO nightschool.transitions (project, agent, at, ok, action, states)
                   SELECT project, agent, now() - make_interval(secs => n), true, 'tool', repeat('0', 128)::bytea
                   FROM nightschool.agents, generate_series(%s::integer, %s::integer) n""",
                (first, last),
            )
            looks = []
            for _ in range(3):
                started = time.perf_counter()
                examine(home)
                looks.append(time.perf_counter() - started)
            times.append(min(looks))
    yield Figure("doctor on 10M events against 1M", times[1] / times[0], f"{times[1] * 1e3:.0f} ms", at_most=2)


BENCHMARKS = {"fleet-kills": kills, "doctor": doctor}
