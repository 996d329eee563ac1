"""Days of work and nights of learning, on a real store and the real `cycle` flow."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.resources import files
from typing import NamedTuple
from unittest import mock

from nightschool import Recorder
from nightschool.deployments import postgres, processes
from nightschool.deployments.prefect_server import HOST, Server, claim_port
from nightschool.deployments.store import running
from nightschool.exceptions import NightschoolError
from nightschool.home import Home
from nightschool.models import settings, steering
from nightschool.models.advice import Decision
from nightschool.models.store import connect
from nightschool.simulation.agent import Agent, Arm, Work
from nightschool.simulation.clock import Clock
from nightschool.simulation.parameters import Parameters
from nightschool.simulation.world import AGENTS, World
from nightschool.tasks import method_learning, steering_actions

TICKETS_A_DAY = 75

_PATIENCE = 120.0


class Run(NamedTuple):
    """One arm on one seed's tickets. It has a project of its own."""

    arm: Arm
    seed: int
    null: bool = False

    @property
    def project(self) -> str:
        return f"{'null' if self.null else 'shop'}-{self.arm.name}-{self.seed}"


def simulate(
    home: Home,
    runs: Sequence[Run],
    days: int,
    tickets_a_day: int = TICKETS_A_DAY,
    on_day: Callable[[], object] = lambda: None,
) -> dict[Run, list[Work]]:
    """Live through the days in a new home.

    The cycle and the settings cover the whole store, so the runs must agree on them. Prefect reads its own settings
    on import, so a process can simulate with the cycle only once, and before importing it.
    """
    [(has_cycle, cost_weight)] = {(run.arm.cycle, run.arm.cost_weight) for run in runs}
    clock, done = Clock(home, days), defaultdict[Run, list[Work]](list)
    with ExitStack() as stack:
        stack.enter_context(_only(home))
        cycle = stack.enter_context(_cycle_flow(home)) if has_cycle else lambda: None
        for context in (postgres.lease(home), clock.running(), running(home)):
            stack.enter_context(context)
        clock.morning_of(0)
        _configure(home, cost_weight)
        agents = {run: _hire(home, run, days) for run in runs}
        stack.enter_context(closing(agents[runs[0]].rec))  # They share one link.

        for day in range(days):
            clock.morning_of(day)
            is_away = day == agents[runs[0]].world.store_outage_day
            for run, agent in agents.items():
                if run.arm.cycle and run.arm.has("steering"):
                    _operate(home, run.project)
                _must(agent.rec.refresh(_PATIENCE))
            if is_away:
                postgres.stop(home)
            for run, agent in agents.items():
                for work in done[run]:
                    if work.feedback_day == day:
                        agent.rec.outcome(work.ticket.id, work.solved)
                done[run] += map(agent.work_on, agent.world.tickets(day, tickets_a_day))
            postgres.ensure_running(home)
            _must(all(agent.rec.flush(_PATIENCE) for agent in agents.values()))
            if not is_away:
                clock.night_after(day)
                cycle()
            on_day()
    return done


def _configure(home: Home, cost_weight: float) -> None:
    common = files(__package__).joinpath(settings.FILE_NAME).read_text()
    (file := home.root / settings.FILE_NAME).write_text(f"{common}\n[routing]\ncost_weight = {cost_weight}\n")
    with connect(home) as store:
        settings.apply(store, file)
        store.execute("ALTER DATABASE postgres SET synchronous_commit = off")  # Nothing here has to survive a crash.


def _hire(home: Home, run: Run, days: int) -> Agent:
    world = World(Parameters.load(null=run.null), run.seed, days)
    rec = Recorder("dispatcher", project=run.project, mode="steer")
    if run.arm.has("methods"):
        for text in world.library:
            rec.add_method(text)
    if run.arm.fixed:  # Its library is published once, before there is anything to learn from.
        _must(rec.flush(_PATIENCE))
        with connect(home) as store:
            method_learning.renew(store, run.project)
    return Agent(rec, world, run.arm)


def _operate(home: Home, project: str) -> None:
    """A person's morning: `steer trial` for an agent with none open, and `steer approve` after a win."""
    decision = Decision("operator", "the simulated operator's routine")
    with connect(home) as store:
        for agent in AGENTS:
            trial = steering.latest(store, project, agent)
            with suppress(NightschoolError):  # It is not ready yet.
                if trial is None or not trial.is_open:
                    steering_actions.start_trial(store, project, agent, decision)
                elif trial.state == "won":
                    steering_actions.approve(store, project, agent, decision)


def _must(was_answered: bool) -> None:
    if not was_answered:
        raise NightschoolError(f"the simulation's store did not answer in {_PATIENCE:g} s; try on a less busy machine")


@contextmanager
def _only(home: Home) -> Iterator[None]:
    """Hide the user's own Nightschool from this process, and the warnings that the world's outages must cause."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("NIGHTSCHOOL_", "AITHER_"))}
    with (
        mock.patch.dict(os.environ, kept | home.environment(), clear=True),
        mock.patch.object(logging.getLogger("nightschool"), "disabled", True),
    ):
        yield


@contextmanager
def _cycle_flow(home: Home) -> Iterator[Callable[[], object]]:
    """A way to run the cycle in this process, on a temporary server that starts while the first day passes."""
    server = Server(home, claim_port())

    def run() -> None:
        from nightschool.flows.cycle import cycle

        server.wait_for(server.answers, process)
        cycle()

    quiet = {"PREFECT_LOGGING_LEVEL": "ERROR", "PREFECT_LOGGING_TO_API_ENABLED": "false"}
    environment = server.environment() | quiet | {"PREFECT_SERVER_UI_ENABLED": "false"}
    # Prefect's background services would take more processor time than the cycles, which need none of them.
    command = ("prefect", "server", "start", "--no-services", "--host", HOST, "--port", str(server.port))
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        processes.spawn(home, "server", command, environment) as process,
    ):
        try:
            yield run
        finally:
            processes.end_role(home, "server")
