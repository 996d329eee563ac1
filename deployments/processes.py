"""Starting and ending the Prefect processes that belong to one home."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from nightschool.home import Home

# Children inherit this variable, so they can be found even after their parent has been killed.
_MARKER = "NIGHTSCHOOL_SERVICE"
_LOG_BYTES = 10 << 20


def log_path(home: Home, name: str) -> Path:
    return home.folder("logs") / f"{name}.log"


def last_line(log: Path) -> str:
    # Prefect's command line ends every traceback with these words, which would hide the cause.
    text = log.read_text(errors="replace").strip().removesuffix("An exception occurred.")
    return (text.strip().splitlines() or ["it printed nothing"])[-1]


def trim_log(log: Path) -> None:
    """Empty a log that has grown large. Its writers append, so they carry on at the new end."""
    if log.exists() and log.stat().st_size > _LOG_BYTES:
        log.with_suffix(".old").write_bytes(log.read_bytes())
        os.truncate(log, 0)


def spawn(
    home: Home, role: str, arguments: Iterable[str], environment: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Run a Python module in its own session, logging to `logs/<role>.log`."""
    trim_log(log_path(home, role))
    with log_path(home, role).open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "nightschool.deployments.quick_start", *arguments],
            env={**environment, _MARKER: f"{role}:{home.root}"},
            # Prefect reads settings files from the working folder, and must not find the user's.
            cwd=home.folder("prefect"),
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **options},
        )


def end_role(home: Home, role: str, patience: float = 10.0) -> int:
    """End the processes that `spawn` started for this home and role, with their children. Return how many."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.uids().real == os.getuid() and process.environ().get(_MARKER) == f"{role}:{home.root}":
                found.append(process)
    end(found, patience)
    return len(found)


def end(processes: list[psutil.Process], patience: float, first_signal: int = signal.SIGTERM) -> None:
    for number, seconds in ((first_signal, patience), (signal.SIGKILL, 5.0)):
        for process in filter(is_alive, processes):
            with suppress(psutil.Error):
                process.send_signal(number)
        wait_until(lambda: not any(map(is_alive, processes)), seconds)


def is_alive(process: psutil.Process) -> bool:
    """A zombie counts as dead: in a container, nothing may ever collect it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
