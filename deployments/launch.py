"""`run`: one flow run, on the server of `up` or else on a temporary one."""

import json
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from nightschool.deployments import processes, store, supervisor
from nightschool.deployments.locks import try_lock
from nightschool.deployments.prefect_server import Server, claim_port
from nightschool.exceptions import NightschoolError
from nightschool.home import Home


class Outcome(NamedTuple):
    report: str
    error: str | None


def run_flow(home: Home, flow: str, parameters: Mapping[str, object]) -> Outcome:
    """Run a flow in a child process, where Prefect sees only this home's settings, and wait for it."""
    with store.opened(home), _server(home) as (server, starting):
        command = ("nightschool.deployments.single_run", flow, json.dumps(parameters))
        with processes.spawn(home, "run", command, server.environment(), stdout=subprocess.PIPE) as child:
            try:
                if starting:
                    server.wait_for(lambda: child.poll() is not None or server.answers(), starting)
                output, _ = child.communicate()
            finally:
                child.terminate()
    if child.returncode or not output:
        log = processes.log_path(home, "run")
        raise NightschoolError(f"{flow} stopped with exit code {child.returncode}; see {log}")
    return Outcome(*json.loads(output.splitlines()[-1]))


@contextmanager
def _server(home: Home) -> Iterator[tuple[Server, subprocess.Popen[bytes] | None]]:
    with supervisor.server_lock(home).open("a") as lock:
        while not try_lock(lock):  # Its holder is `up`, or another `run` that will end.
            if server := supervisor.status(home).server:
                yield server, None
                return
            time.sleep(0.2)
        processes.end_role(home, "server")
        server = Server(home, claim_port())
        with server.start(temporary=True) as process:
            try:
                yield server, process
            finally:
                processes.end_role(home, "server")
