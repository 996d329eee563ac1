"""What the store knows about the health of flows and recorders."""

from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from nightschool.formats.text import free_text
from nightschool.models.store import Store


class LastRun(NamedTuple):
    at: datetime
    error: str | None


def note_run(store: Store, flow: str, run: UUID, error: str | None) -> None:
    store.execute(
        """INSERT INTO nightschool.last_runs (flow, run, error) VALUES (%s, %s, %s)
           ON CONFLICT (flow) DO UPDATE SET (run, error, at) = (excluded.run, excluded.error, now())""",
        (flow, run, error and free_text(error)),
    )


def last_run(store: Store, flow: str) -> LastRun | None:
    row = store.execute("SELECT at, error FROM nightschool.last_runs WHERE flow = %s", (flow,)).fetchone()
    return LastRun(*row) if row else None


def schedules_since(store: Store) -> datetime | None:
    """When the settings, and with them the schedules, last changed."""
    row = store.execute("SELECT at FROM nightschool.settings WHERE source = 'file'").fetchone()
    return row.at if row else None


def dropped_events(store: Store, within: timedelta) -> dict[str, int]:
    """Drops by reason, from processes that dropped anything lately and from frames set aside."""
    rows = store.execute(
        """SELECT key, sum(value::bigint)::bigint
           FROM (SELECT dropped, dropped_at FROM nightschool.recorders
                 UNION ALL SELECT jsonb_build_object(reason, 1), at FROM nightschool.set_aside) AS sources,
                jsonb_each(dropped)
           WHERE dropped_at > now() - %s GROUP BY key ORDER BY key""",
        (within,),
    )
    return dict(rows.fetchall())


def reported_backlogs(store: Store, within: timedelta) -> dict[str, int]:
    """The unshipped bytes of each process that has reported lately."""
    rows = store.execute(
        "SELECT process, sum(backlog)::bigint FROM nightschool.recorders WHERE at > now() - %s GROUP BY process",
        (within,),
    )
    return dict(rows.fetchall())


def spool_mark(store: Store, project: str, segment: str) -> int:
    query = "SELECT shipped FROM nightschool.spool_marks WHERE (project, segment) = (%s, %s)"
    row = store.execute(query, (project, segment)).fetchone()
    return int(row.shipped) if row else 0


def forget_recorders(store: Store, silent_for: timedelta) -> int:
    return store.execute("DELETE FROM nightschool.recorders WHERE at < now() - %s", (silent_for,)).rowcount
