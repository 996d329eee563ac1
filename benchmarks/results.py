"""Running one benchmark, and keeping the latest result of each in results.json."""

import json
import os
import platform
import re
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks.catalog import BENCHMARKS
from benchmarks.harness import Figure, throwaway_home
from nightschool.models.store import connect

_FILE = Path(__file__).with_name("results.json")


@dataclass(frozen=True)
class Result:
    figures: list[Figure]
    seconds: int
    machine: str


def measure(name: str) -> Result:
    started, figures = time.monotonic(), []
    with throwaway_home() as home:
        with connect(home) as store:
            machine = _machine(store.info.server_version // 10_000)
        for figure in BENCHMARKS[name](home):
            print(figure, flush=True)
            figures.append(replace(figure, value=float(figure.value)))
    return Result(figures, round(time.monotonic() - started), machine)


def _machine(postgres: int) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {processor[0]}, Python {platform.python_version()}, PostgreSQL {postgres}"


def load() -> dict[str, Result]:
    return {
        name: Result(**kept | {"figures": [Figure(**figure) for figure in kept["figures"]]})
        for name, kept in json.loads(_FILE.read_bytes()).items()
    }


def save(name: str, result: Result) -> None:
    results = load() | {name: result}
    kept = {name: asdict(results[name]) for name in BENCHMARKS if name in results}
    _FILE.write_text(json.dumps(kept, indent=1) + "\n")
