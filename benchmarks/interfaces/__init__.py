"""Every feature through every interface that it has, at two sizes, and how soon commands answer."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.harness import ROOT, Figure
from benchmarks.interfaces.steps import STEPS
from nightschool.deployments import processes
from nightschool.deployments.prefect_server import Server, claim_port
from nightschool.home import Home
from nightschool.models.store import connect
from tests import busy_store

_WARM_UP, _SMALL, _LARGE = 250, 500, 5_000
_STARTS = 7
_LISTINGS = (
    "wm status",
    "wm inspect shop-ann",
    "errors list",
    "budget status",
    "budget report",
    "prompts list",
    "prompts show triage --project shop",
    "routing show",
    "methods list",
    "steer status",
    "world pending",
    "world denials",
    "logins list",
    "config show",
    "export outcomes",
)


def interfaces(home: Home) -> Iterator[Figure]:
    """Growth through each interface.

    Each row is the time at n = 5,000 over the time at n = 500, so 10 is linear. Each size has a new database and
    simulated inputs from a seed of its own. The rows run in order, and a flow or command works on what the rows
    before it recorded. Recording includes shipping to the store.

    Flows run on one real Prefect server. They and the commands are called in one process that has already been
    through every row once, so no time includes starting Python or importing; [startup](#startup) has that.
    A flow's time still includes Prefect's own calls for the run and its tasks, which do not grow. Methods are
    searched by text alone, which leaves out the embedding model's time.
    """
    server = Server(home, claim_port())
    command = ("benchmarks.interfaces.timer", *map(str, (_WARM_UP, _SMALL, _LARGE)))
    with server.start(temporary=True) as starting:
        try:
            server.wait_for(server.answers, starting)
            environment = server.environment() | {"PYTHONPATH": str(ROOT)}
            with processes.spawn(home, "run", command, environment, stdout=subprocess.PIPE) as timer:
                output, _ = timer.communicate()
        finally:
            processes.end_role(home, "server")
    assert not timer.returncode, processes.log_path(home, "run").read_text()[-3_000:]
    _, small, large = map(json.loads, output.splitlines())
    for step, few, many in zip(STEPS, small, large, strict=True):
        name = f"{step.feature}, {step.interface}: {step.what}"
        yield Figure(name, many / few, f"{few * 1e3:,.0f} ms, then {many * 1e3:,.0f} ms", at_most=12)


def startup(home: Home) -> Iterator[Figure]:
    """How soon a command answers.

    Milliseconds from starting the process to its end, the best of seven. The store is up and holds a little of
    everything. Python's bytecode is cached, as it is in any installation after the first run.
    """
    with connect(home) as store:
        busy_store.fill(store, home.root)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(home.root / "bytecode")}

    def milliseconds(command: str) -> float:
        started = time.perf_counter()
        arguments = [sys.executable, "-m", "nightschool", *command.split()]
        subprocess.run(arguments, env=environment, stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - started) * 1e3

    limits = {"--help": 150, **dict.fromkeys(_LISTINGS, 500)}
    # In turns, so that a busy spell on the machine does not fall on all the starts of one command.
    turns = [{command: milliseconds(command) for command in limits} for _ in range(_STARTS)]
    for command, limit in limits.items():
        yield Figure(f"`nightschool {command}`, ms", min(turn[command] for turn in turns), "", at_most=limit)


BENCHMARKS = {"interfaces": interfaces, "startup": startup}
