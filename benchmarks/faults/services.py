"""The processes of `nightschool up`: starting flow runs as an operator would, and killing each kind."""

import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx
import psutil

from nightschool.deployments import postgres, processes, supervisor
from nightschool.exceptions import StoreUnavailable
from nightschool.home import Home
from nightschool.models.store import connect
from tests.harness import Service, eventually

T = TypeVar("T")

PATIENCE = 300

_START_SECONDS = 30
_ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class Services:
    """Victims are found among the descendants of this home's supervisor, or by its postmaster's pid file."""

    def __init__(self, home: Home) -> None:
        self._home, self._service = home, Service(home)
        self._last: dict[str, tuple[str, float]] = {}
        self._prefect_turn, self._postgres_turn = threading.Lock(), threading.Lock()

    def up(self) -> None:
        self._service.up()
        self._supervisor = psutil.Process(supervisor.status(self._home).pid)

    def _ask(self, request: Callable[[], T]) -> T | None:
        with suppress(httpx.HTTPError, ValueError):  # The server may be dead, or die as it answers.
            return request()
        return None

    def trigger(self, flow: str) -> str:
        return eventually(lambda: self._ask(lambda: self._service.trigger(flow)), PATIENCE)

    def state(self, run: str) -> str | None:
        return self._ask(lambda: self._service.state(run))

    def run(self, flow: str) -> str | None:
        """Start a run, and return how it ended."""
        run, deadline = self.trigger(flow), time.monotonic() + PATIENCE
        while (state := self.state(run)) not in _ENDED and time.monotonic() < deadline:
            time.sleep(0.5)
        return state

    def keep_running(self, flow: str) -> None:
        """Start a run, unless the last one is under way or may be about to be."""
        run, due = self._last.get(flow, ("", 0.0))
        if run in self.flow_processes():
            self._last[flow] = run, 0.0
        elif time.monotonic() >= due and (run := self._ask(lambda: self._service.trigger(flow))):
            self._last[flow] = run, time.monotonic() + _START_SECONDS

    def runs(self) -> list[dict[str, Any]]:
        return eventually(lambda: self._ask(lambda: self._service.post("/flow_runs/filter")), PATIENCE)

    def flow_processes(self) -> dict[str, list[psutil.Process]]:
        found: dict[str, list[psutil.Process]] = {}
        for process in self._supervisor.children(recursive=True):
            with suppress(psutil.Error):
                if run := process.environ().get("PREFECT__FLOW_RUN_ID"):
                    found.setdefault(run, []).append(process)
        return found

    def _run_at_work(self, chance: random.Random) -> list[psutil.Process]:
        """The processes of a run that is some seconds into its steps, or none."""
        running = [found for run, found in self.flow_processes().items() if self.state(run) == "RUNNING"]
        if not running:
            return []
        time.sleep(chance.uniform(1, 6))
        return list(filter(processes.is_alive, chance.choice(running)))

    def kill_flow_run(self, chance: random.Random) -> bool:
        with self._prefect_turn:
            return _kill(self._run_at_work(chance))

    def kill_server(self, chance: random.Random) -> bool:
        with self._prefect_turn, suppress(psutil.Error):
            if self._run_at_work(chance):
                return _kill([child for child in self._supervisor.children() if "server" in child.cmdline()])
        return False

    def kill_postgres(self, part: str) -> bool:
        """The whole server, the postmaster alone, or one backend, as the kernel does when memory runs out."""
        with self._postgres_turn, suppress(psutil.Error, StoreUnavailable), connect(self._home) as store:
            backend = psutil.Process(store.info.backend_pid)
            if postmaster := postgres.postmaster(self._home):
                everyone = [postmaster, *postmaster.children()]
                return _kill({"all": everyone, "postmaster": [postmaster], "backend": [backend]}[part])
        return False


def _kill(victims: list[psutil.Process]) -> bool:
    living = list(filter(processes.is_alive, victims))
    for victim in living:
        with suppress(psutil.NoSuchProcess):
            victim.kill()
    return bool(living)
