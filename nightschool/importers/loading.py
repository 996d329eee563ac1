"""Importing files: telling records apart, knowing those seen before, and storing them in batches."""

import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from uuid import UUID

from nightschool.exceptions import NightschoolError
from nightschool.formats import events
from nightschool.formats.text import identifier
from nightschool.importers import awdk
from nightschool.importers.chat_runs import Run
from nightschool.importers.files import SUFFIXES, BadRecord, read_records
from nightschool.models.events import Imported, store_imported
from nightschool.models.store import Store

_BATCH_EVENTS = 5_000
_ENDINGS = re.compile(r"(\.transitions|\.wm)?(\.jsonl?|\.ndjson)?(\.gz)?$", re.IGNORECASE)


@dataclass
class Tally:
    records: int = 0
    known: int = 0
    bad: int = 0
    transitions: int = 0
    failed: int = 0
    checkpoints: int = 0


@dataclass
class Importer:
    """`agent` overrides the agent that a record names. A record that names none takes its file's name."""

    store: Store
    project: str
    agent: str | None
    error_pattern: re.Pattern[str]
    complain: Callable[[str], None]
    _checkpoints: list[tuple[str, awdk.Checkpoint]] = field(default_factory=list)
    # Rising by a microsecond an event keeps the order of the files.
    _clock: Iterator[int] = field(default_factory=lambda: itertools.count(events.now()))

    def read(self, path: Path, progress: Callable[[int], None]) -> Tally:
        tally, copies = Tally(), Counter[bytes]()
        default_agent = identifier(_ENDINGS.sub("", path.name, count=1))
        batch: list[Imported] = []
        size, checkpoints = 0, len(self._checkpoints)
        for position, record in read_records(path):
            try:
                imported, complaints = self._convert(record, default_agent, copies)
            except (ValueError, RecursionError) as error:
                imported, complaints = None, [str(error)]
            for complaint in complaints:
                tally.bad += 1
                self.complain(f"{path}, {position}: {complaint}")
            if imported:
                batch.append(imported)
                size += len(imported.events)
            if size >= _BATCH_EVENTS:
                self._store(batch, tally)
                batch, size = [], 0
                progress(tally.records + tally.known)
        self._store(batch, tally)
        tally.checkpoints = len(self._checkpoints) - checkpoints
        return tally

    def adopt_checkpoints(self) -> list[tuple[str, str]]:
        """Call this last, so that each model is judged on the transitions that came with it."""
        return [(agent, awdk.adopt(self.store, self.project, agent, found)) for agent, found in self._checkpoints]

    def _convert(self, record: object, default_agent: str, copies: Counter[bytes]) -> tuple[Imported | None, list[str]]:
        if isinstance(record, BadRecord):
            raise record
        keys = {key.lower() for key in record} if isinstance(record, dict) else set()
        if keys & {"messages", "traj"}:
            run = Run.parse(record)
            agent = self.agent or run.agent or default_agent
            digest = _digest(agent, run.identity(), copies)
            results, complaints = run.results(self.error_pattern)
            return Imported(agent, digest, run.as_events(results, agent, digest.hex, self._clock)), complaints
        if keys & {"state_before", "state_after"}:
            step = awdk.Transition.parse(record)
            agent = self.agent or step.agent or default_agent
            digest = _digest(agent, step.model_dump(mode="json", exclude={"agent"}), copies)
            return Imported(agent, digest, [step.encode(agent, next(self._clock))], step.at), []
        if keys & {"bias", "action_stats"}:
            checkpoint = awdk.Checkpoint.parse(record)
            self._checkpoints.append((self.agent or checkpoint.agent_id or default_agent, checkpoint))
            return None, []
        raise BadRecord("expected an object with `messages` or `traj` (a run), `state_before` or `bias` (awdk's files)")

    def _store(self, batch: list[Imported], tally: Tally) -> None:
        stored = store_imported(self.store, self.project, batch) if batch else []
        tally.records += len(stored)
        tally.known += len(batch) - len(stored)
        for record in stored:
            for transition in filter(events.is_transition, record.events):
                tally.transitions += 1
                tally.failed += not events.worked(transition)


def _digest(agent: str, content: object, copies: Counter[bytes]) -> UUID:
    """A record is known by its content. Two equal records in one file are two runs, so each also has its number."""
    digest = _hash(json.dumps([agent, content], sort_keys=True).encode())
    copies[digest] += 1
    return UUID(bytes=_hash(b"%b%d" % (digest, copies[digest])))


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def files_in(paths: Sequence[Path]) -> list[Path]:
    """The files named, and the JSON files in the folders named."""
    files = []
    for path in paths:
        if not path.exists():
            raise NightschoolError(f"{path} does not exist")
        if not path.is_dir():
            files.append(path)
        elif inside := [found for found in sorted(path.rglob("[!.]*")) if _is_json(found)]:
            files += inside
        else:
            raise NightschoolError(f"{path} holds no file that ends in {', '.join(SUFFIXES)}, plain or .gz")
    return files


def _is_json(path: Path) -> bool:
    return path.is_file() and path.name.lower().removesuffix(".gz").endswith(SUFFIXES)
