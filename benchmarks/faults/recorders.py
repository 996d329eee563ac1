"""The recorder processes of a fault run, and the disk that they spool to."""

import json
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.faults import witness
from nightschool.home import Home

COUNT = 16

_SCRIPT = Path(__file__).with_name("agent.py")
_HOUR = 3_600


@dataclass
class Life:
    process: subprocess.Popen[str]
    witness: Path
    killed_at: float | None = None


class Recorders:
    """Four projects of two agents, each run by two processes. One that is killed is replaced at once."""

    def __init__(self, home: Home, seed: int, events: int, seconds: float) -> None:
        self.lives: list[Life] = []
        self.stock = events // 4_000
        self.no_files = False
        self._folder, self._seed, self._lock = home.folder("witness"), seed, threading.RLock()
        now, chance = time.monotonic(), random.Random(f"{seed} clocks")
        self._pace = events / COUNT / seconds
        self._shared = {"events_a_second": self._pace, "paced_from": now, "rush_at": now + 0.8 * seconds}
        self._paced_from = [now] * COUNT  # Each successor takes up the pace where the last left it.
        # Every third agent's clock steps back, by a few seconds, by an hour, and into the day before.
        self._steps = [
            sorted((now + chance.uniform(0.2, 1) * seconds, size) for size in (3, _HOUR, 25 * _HOUR) if not slot % 3)
            for slot in range(COUNT)
        ]
        self.living = [self._start_slot(slot) for slot in range(COUNT)]

    def start(self, project: str, name: str, environment: dict[str, str] | None = None, **more: Any) -> Life:
        with self._lock:
            path = witness.create(self._folder / f"life{len(self.lives)}")
            orders = {"life": path.name, "witness": str(path), "seed": self._seed, "project": project, "name": name}
            orders |= {"wide": False, "steps_back": [], "stock": self.stock, **self._shared, **more}
            command = [sys.executable, _SCRIPT, json.dumps(orders)]
            self.lives.append(Life(subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=environment), path))
            return self.lives[-1]

    def _start_slot(self, slot: int) -> Life:
        own = {"wide": slot % 8 == 7, "steps_back": self._steps[slot], "paced_from": self._paced_from[slot]}
        life = self.start(f"p{slot % 4}", f"bot{slot % 8}", **own)
        self._limit(life)
        return life

    def kill(self, slot: int) -> bool:
        """A process that has recorded nothing yet is spared, so that every kill interrupts work."""
        with self._lock:
            if not witness.acknowledged((life := self.living[slot]).witness) or life.process.poll() is not None:
                return False
            life.process.kill()
            life.process.communicate()
            life.killed_at = time.monotonic()
            self._paced_from[slot] += witness.acknowledged(life.witness) / self._pace
            self.living[slot] = self._start_slot(slot)
            return True

    def forbid_files(self, forbidden: bool) -> None:
        with self._lock:
            self.no_files = forbidden
            for life in self.living:
                self._limit(life)

    def _limit(self, life: Life) -> None:
        most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        with suppress(ProcessLookupError):
            resource.prlimit(life.process.pid, resource.RLIMIT_FSIZE, (0 if self.no_files else most, most))

    def acknowledged(self) -> int:
        return sum(witness.acknowledged(life.witness) for life in self.lives.copy())

    def dismiss(self) -> None:
        """Let each end as a program does, with no call of `flush` or `close`."""
        for life in self.living:
            life.process.stdin.close()
        for life in self.living:
            life.process.wait(120)

    def abort(self) -> None:
        for life in self.lives:
            life.process.kill()
            life.process.wait()


class Disk:
    """The spool is a tmpfs that a file fills. Where none may be mounted, RLIMIT_FSIZE fails every write instead."""

    def __init__(self, home: Home) -> None:
        self.spells: list[tuple[float, float]] = []
        self._folder = home.folder(home.spool.name)
        mount = ["mount", "-t", "tmpfs", "-o", "size=256m,mode=0700", "tmpfs", self._folder]
        self.is_mounted = subprocess.run(mount, capture_output=True).returncode == 0

    @contextmanager
    def full(self, recorders: Recorders) -> Iterator[None]:
        began = time.monotonic()
        try:
            with self._ballast() if self.is_mounted else self._limit(recorders):
                yield
        finally:
            self.spells.append((began, time.monotonic()))

    @contextmanager
    def _limit(self, recorders: Recorders) -> Iterator[None]:
        recorders.forbid_files(True)
        try:
            yield
        finally:
            recorders.forbid_files(False)

    @contextmanager
    def _ballast(self) -> Iterator[None]:
        over, path = threading.Event(), self._folder / "ballast"

        def fill() -> None:  # Again and again, because each segment that is shipped frees its space.
            with path.open("wb", buffering=0) as file:
                while not over.wait(0.02):
                    with suppress(OSError):
                        file.write(bytes(shutil.disk_usage(self._folder).free))

        (filler := threading.Thread(target=fill)).start()
        try:
            while shutil.disk_usage(self._folder).free:
                time.sleep(0.02)
            yield
        finally:
            over.set()
            filler.join()
            path.unlink()

    def close(self) -> None:
        if self.is_mounted:
            subprocess.run(["umount", self._folder], check=True)
