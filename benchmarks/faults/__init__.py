"""The seeded fault run: simulated agents record while every kind of process is killed. See docs/faults.md."""

import os
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial

from benchmarks.faults.checks import GRACE_SECONDS, Testimony, holds, verify
from benchmarks.faults.recorders import COUNT, Disk, Recorders
from benchmarks.faults.services import PATIENCE, Services
from benchmarks.harness import Figure
from nightschool.deployments import supervisor
from nightschool.formats import shipping
from nightschool.formats.spool import FileSegment, segment_sizes
from nightschool.home import Home
from nightschool.models.store import connect
from tests.harness import eventually, invoke

EVENTS = 1_000_000

_SECONDS = 170
_KILLS = {"recorder": 32, "flow run": 5, "Prefect server": 3, "Postgres": 6}
_POSTGRES_PARTS = ("all", "postmaster", "backend")
_LEVELS = {"task", "agent", "project", "day"}
_FULL_SECONDS = 4


def _settings(events: int) -> str:
    """Caps that bind early for one agent and one project, and for the day in the rush at the end. It is about noon."""
    return f"""
        schedules = {{cycle = "", catch_up = ""}}
        memory.embedder = "none"
        [budget]
        timezone = "Etc/GMT{datetime.now(UTC).hour - 12:+d}"
        hold_seconds = 10
        per_task_usd = 1
        per_agent_usd = {events}
        per_project_usd = {events}
        per_day_usd = {events / 850:.2f}
        projects.p0.per_project_usd = {events / 8_500:.2f}
        agents.bot1.per_agent_usd = {events / 20_000:.2f}
    """


class Storm:
    """The seed fixes each fault's time and victim. A kill whose victim is not at work then waits until it is."""

    def __init__(self, home: Home, services: Services, disk: Disk, seed: int, events: int) -> None:
        self.kills: Counter[str] = Counter()
        self._home, self._services, self._disk, self._seed, self._events = home, services, disk, seed, events
        self._scale = min(events / EVENTS, 1)
        self._seconds = max(_SECONDS * self._scale, 80)
        self._ends_at = time.monotonic() + 0.8 * self._seconds  # The rest is for kills that had to wait.
        self._calm = threading.Event()
        self.recorders = Recorders(home, seed, events, self._seconds)

    def rage(self) -> Iterator[Figure]:
        services = self._services
        victims: dict[str, Callable[[int, random.Random], bool]] = {
            "flow run": lambda number, chance: services.kill_flow_run(chance),
            "Prefect server": lambda number, chance: services.kill_server(chance),
            "Postgres": lambda number, chance: services.kill_postgres(_POSTGRES_PARTS[number % 3]),
        }
        with ThreadPoolExecutor(8) as pool:
            try:
                faults = [pool.submit(self._strike, "recorder", lambda _, chance: self._kill_recorder(chance))]
                services.up()
                yield self._commit_late()  # First, since a kill of Postgres would end its transaction.
                faults += [pool.submit(self._strike, *victim) for victim in victims.items()]
                faults.append(pool.submit(self._fill_disk))
                while not all(fault.done() for fault in faults):
                    for flow in ("cycle", "catch-up"):
                        services.keep_running(flow)
                    time.sleep(1)
                for fault in faults:
                    fault.result()
            finally:
                self._calm.set()
        eventually(lambda: self.recorders.acknowledged() >= self._events, PATIENCE)
        self.recorders.dismiss()

    def _times(self, chance: random.Random, count: int) -> Iterator[int]:
        """Wake at `count` random times in what is left of the storm."""
        now = time.monotonic()
        left = max(self._ends_at - now, self._seconds / 2)
        for number, share in enumerate(sorted(chance.random() for _ in range(count))):
            if not self._calm.wait(now + share * left - time.monotonic()):
                yield number

    def _strike(self, victim: str, kill: Callable[[int, random.Random], bool]) -> None:
        chance = random.Random(f"{self._seed} {victim}")
        for number in self._times(chance, max(round(_KILLS[victim] * self._scale), 2)):
            self._insist(victim, partial(kill, number, random.Random(chance.random())))

    def _insist(self, victim: str, kill: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not kill():
            if self._calm.wait(0.5) or time.monotonic() > deadline:
                raise TimeoutError(f"no {victim} came back to be killed; see the logs in {self._home.root}")
        self.kills[victim] += 1
        print(f"{time.strftime('%X')} killed: {victim}, at {self.recorders.acknowledged():,} events", file=sys.stderr)

    def _kill_recorder(self, chance: random.Random) -> bool:
        return self.recorders.kill(chance.randrange(COUNT))

    def _fill_disk(self) -> None:
        """Each spell ends in the worst way: Postgres dies, and then a recorder that has only memory to write to.

        Both are killed again once the disk is back, by when a recorder must have returned to it.
        """
        chance = random.Random(f"{self._seed} disk")
        postgres, recorder = partial(self._services.kill_postgres, "all"), partial(self._kill_recorder, chance)
        for _ in self._times(chance, 2 if self._scale == 1 else 1):
            with self._disk.full(self.recorders):
                time.sleep(_FULL_SECONDS)
                self._insist("Postgres", postgres)
                time.sleep(0.5)
                self._insist("recorder", recorder)
            time.sleep(GRACE_SECONDS)
            self._insist("Postgres", postgres)
            time.sleep(0.5)
            self._insist("recorder", recorder)

    def _commit_late(self) -> Figure:
        """Ship an offline agent's spool in a transaction that stays open while a whole cycle runs."""
        apart = Home(self._home.folder("latecomer"))
        with connect(self._home) as store, connect(self._home) as late, ExitStack() as files:
            paid = "SELECT DISTINCT task FROM nightschool.ledger WHERE project = 'p2' LIMIT 50"
            tasks = eventually(lambda: rows if len(rows := store.execute(paid).fetchall()) == 50 else None, PATIENCE)
            life = self.recorders.start("p2", "latecomer", os.environ | apart.environment(), offline_tasks=200)
            life.process.communicate(" ".join(row.task for row in tasks))
            segments = [files.enter_context(closing(FileSegment.open(path))) for path, _ in segment_sizes(apart.spool)]
            with late.transaction():
                events = shipping.ship(late, segments)
                [(held,)] = late.execute("SELECT max(id) FROM nightschool.failures WHERE agent = 'latecomer'")
                state = self._services.run("cycle")
                [(overtook,)] = store.execute(
                    """SELECT count(*) FROM nightschool.failures WHERE project = 'p2' AND id > %s AND NOT echo
                       AND id NOT IN (SELECT failure FROM nightschool.unmined_failures)""",
                    (held,),
                )
        detail = f"{events:,} events, after {overtook:,} failures with higher ids were mined; the cycle was {state}"
        return holds("a transaction committed late, across a cycle", overtook and state == "COMPLETED", detail)


def faults(home: Home) -> Iterator[Figure]:
    """Killing everything at random.

    The [fault run](faults.md), with simulated agents. A check that holds counts as 1.
    """
    seed, events = int(os.environ.get("FAULTS_SEED", 1)), int(os.environ.get("FAULTS_EVENTS", EVENTS))
    started = time.monotonic()
    (file := home.root / "settings.toml").write_text(_settings(events))
    invoke("config", "apply", file)
    with ExitStack() as cleanup:
        disk = cleanup.enter_context(closing(Disk(home)))
        cleanup.callback(supervisor.shut_down, home)
        services = Services(home)
        storm = Storm(home, services, disk, seed, events)
        cleanup.callback(storm.recorders.abort)
        yield from storm.rage()

        state = services.run("cycle")
        yield holds("the next cycle completes with no help", state == "COMPLETED", str(state))
        eventually(lambda: not services.flow_processes(), PATIENCE)
        testimony = Testimony(storm.recorders.lives, disk.spells)
        yield from _what_happened(storm, services, disk, testimony, events)
        with connect(home) as store:
            yield from verify(store, testimony)
    yield Figure("seconds for the fault run", time.monotonic() - started, f"seed {seed}")


def _what_happened(storm: Storm, services: Services, disk: Disk, testimony: Testimony, events: int) -> Iterator[Figure]:
    lives, notes = storm.recorders.lives, testimony.notes
    yield Figure("events acknowledged", storm.recorders.acknowledged(), f"by {len(lives)} processes", at_least=events)
    yield Figure("kills", storm.kills.total(), _listed(storm.kills), at_least=50 if events >= EVENTS else 8)
    runs = services.runs()
    failures = Counter(run["state"]["message"] for run in runs if run["state_type"] == "FAILED")
    yield Figure("flow runs", len(runs), _listed(Counter(run["state_type"].lower() for run in runs) + failures))
    noticed = sum(times for text, times in notes["warning"].items() if "disk_error" in text)
    detail = f"{'a tmpfs' if disk.is_mounted else 'RLIMIT_FSIZE'}; {noticed} processes met it"
    yield Figure("events acknowledged with the disk full", testimony.while_full if noticed else 0, detail, at_least=1)
    yield Figure("steps back of a clock", notes["clock"].total(), "", at_least=1)
    refusals = notes["refusal"]
    yield Figure("levels of cap that refused", len(refusals), _listed(refusals), at_least=len(_LEVELS))
    crashed = [life for life in lives if life.process.returncode and not life.killed_at]
    detail = f"{len(crashed)} processes crashed. {_listed(notes['exception'])}"
    yield holds("no agent saw an exception", not (crashed or notes["exception"]), detail)
    yield holds("no recorder swallowed an error or dropped an event", not notes["trouble"], _listed(notes["trouble"]))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name}: {count:,}" for name, count in counts.most_common(8))


BENCHMARKS = {"faults": faults}
