"""The checks behind `doctor`. They change nothing: no migration, and no shipping."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

import httpx
from cronsim import CronSim

from nightschool.deployments import postgres, supervisor
from nightschool.deployments.prefect_server import Server
from nightschool.exceptions import NightschoolError
from nightschool.formats.prompts import MAX_DEFAULTS_A_DAY
from nightschool.formats.spool import FileSegment, UnreadableSegment, segment_sizes
from nightschool.home import Home
from nightschool.models import health, method_indexes, methods, prompts, schema, settings
from nightschool.models.settings import Schedules
from nightschool.models.store import Store, connect

_CYCLE_GRACE = timedelta(hours=1)
_DROP_WINDOW = timedelta(hours=24)
_REPORT_WINDOW = timedelta(minutes=5)
_STALLED_SECONDS = 60
_LARGE_BACKLOG = 16 << 20


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "note", "problem"]
    detail: str


def examine(home: Home) -> list[Finding]:
    findings: list[Finding] = []
    try:
        with postgres.lease(home), connect(home) as store:
            kind = "outside" if home.outside_url else "embedded"
            version = store.info.server_version // 10_000
            findings.append(Finding("store", "ok", f"{kind} PostgreSQL {version}; the home is {home.root}"))
            findings.append(_schema(store))
            if findings[-1].status == "ok":
                schedules = settings.load(store).schedules
                findings += _schedules(home, schedules)
                findings += [_last_cycle(store, schedules), *_spool(home, store), _drops(store)]
                findings += _prompts(store)
                findings += _methods(store)
                return findings
    except NightschoolError as error:
        findings.append(Finding("store", "problem", str(error)))
    if waiting := sum(size for _, size in segment_sizes(home.spool)):
        findings.append(Finding("spool", "problem", f"up to {waiting:,} bytes of events wait for the store"))
    return findings


def _schema(store: Store) -> Finding:
    try:
        found = schema.version(store)
    except NightschoolError as error:
        return Finding("schema", "problem", str(error))
    if found != schema.HEAD:
        state = f"at revision {found}, not {schema.HEAD}" if found else "not set up yet"
        return Finding("schema", "problem", f"{state}; run `nightschool up`")
    return Finding("schema", "ok", f"revision {found}")


def _schedules(home: Home, schedules: Schedules) -> Iterator[Finding]:
    status = supervisor.status(home)
    if status.was_killed:
        yield Finding("schedules", "problem", "`up` was killed; run `nightschool up` again")
    elif status.server is None:
        yield Finding("schedules", "note", "nothing runs on a schedule from this home until `nightschool up` is ready")
    else:
        for name in Schedules.model_fields:
            if name != "timezone" and schedules.cron(name):
                yield _schedule(status.server, name.replace("_", "-"))


def _schedule(server: Server, flow: str) -> Finding:
    try:
        deployment = server.get(f"/deployments/name/{flow}/{flow}")
    except httpx.HTTPError:
        return Finding("schedules", "problem", f"{server.url} does not serve {flow}; run `nightschool down`, then `up`")
    active = [entry["schedule"] for entry in deployment["schedules"] if entry["active"]]
    if deployment["paused"] or not active:
        return Finding("schedules", "problem", f"{flow} is paused or has no active schedule; see {server.url}")
    times = (f"{entry.get('cron', 'a custom schedule')} ({entry['timezone'] or 'UTC'})" for entry in active)
    return Finding("schedules", "ok", f"{flow}: {', '.join(times)}")


def _last_cycle(store: Store, schedules: Schedules) -> Finding:
    last, since = health.last_run(store, "cycle"), health.schedules_since(store)
    if last and last.error:
        return Finding("last cycle", "problem", f"failed at {_time(last.at)}: {last.error}")
    if schedules.cycle and since:
        cut_off = (datetime.now(UTC) - _CYCLE_GRACE).astimezone(ZoneInfo(schedules.timezone))
        due = next(CronSim(schedules.cycle, cut_off, reverse=True))
        if due > max(since, last.at if last else since):
            return Finding("last cycle", "problem", f"none since it was due at {_time(due)}; `nightschool run cycle`")
    if last is None:
        return Finding("last cycle", "note", "none has run yet")
    return Finding("last cycle", "ok", f"completed at {_time(last.at)}")


def _spool(home: Home, store: Store) -> Iterator[Finding]:
    waiting = stuck = 0
    for path, _ in segment_sizes(home.spool):
        try:
            with closing(FileSegment.open(path)) as segment:
                unshipped = max(segment.size() - health.spool_mark(store, segment.project, segment.name), 0)
                waiting += unshipped
                if segment.finished or path.stat().st_mtime < time.time() - _STALLED_SECONDS:
                    stuck += unshipped
        except FileNotFoundError:
            continue
        except (UnreadableSegment, OSError) as error:
            yield Finding("spool", "problem", str(error))
    if stuck or waiting > _LARGE_BACKLOG:
        yield Finding("spool", "problem", f"a backlog of {waiting:,} bytes; ship it with `nightschool run maintain`")
    else:
        yield Finding("spool", "ok", f"a backlog of {waiting:,} bytes")
    for process, backlog in health.reported_backlogs(store, _REPORT_WINDOW).items():
        if backlog > _LARGE_BACKLOG:
            yield Finding("spool", "problem", f"recorder {process} reports a backlog of {backlog:,} bytes")


def _drops(store: Store) -> Finding:
    if dropped := health.dropped_events(store, _DROP_WINDOW):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        return Finding("dropped events", "problem", f"in the last 24 hours: {reasons}")
    return Finding("dropped events", "ok", "none in the last 24 hours")


def _prompts(store: Store) -> Iterator[Finding]:
    for project, name in prompts.overflowing(store):
        yield Finding(
            "prompts",
            "problem",
            f"{name!r} in project {project!r} had more than {MAX_DEFAULTS_A_DAY} defaults in a day, so new ones are "
            "not registered; the default is probably an f-string: pass the template, and fill it in afterwards",
        )


def _methods(store: Store) -> Iterator[Finding]:
    if not (count := methods.count(store)):
        return
    name = settings.load(store).memory.embedder
    indexes = [body for body in method_indexes.served(store).values() if body["methods"]]
    if not indexes:
        yield Finding("methods", "note", f"{count:,}, not searchable until `nightschool run promote-patterns`")
    elif any(body["embedder"] is None for body in indexes):
        cause = f"{name} could not be loaded; `nightschool run promote-patterns` tries again and says why"
        cause = 'memory.embedder is "none"' if name == "none" else cause
        yield Finding("methods", "note", f"{count:,}; search is text only, because {cause}")
    elif not _has_model(used := str(indexes[0]["embedder"])):
        cause = f"this machine has no copy of {used}; `rec.ready()` downloads it"
        yield Finding("methods", "note", f"{count:,}; search is text only here, because {cause}")
    else:
        yield Finding("methods", "ok", f"{count:,}; search is by text and by the vectors of {used}")


def _has_model(name: str) -> bool:
    from nightschool.memory import embedders  # It imports numpy, which no other check needs.

    return embedders.is_plug_in(name) or embedders.local_folder(name) is not None


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
