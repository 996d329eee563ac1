"""Queries about the scores that `task.order` logged, and the tool calls that followed them."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from psycopg.rows import args_row

from nightschool.models.store import Store

REVIEWED = 5_000
KEPT_DAYS = 30


class Logged(NamedTuple):
    task: str
    at: datetime
    backend: str
    scores: dict[str, float]
    forecast: dict[str, Any] | None


class Step(NamedTuple):
    task: str
    at: datetime
    action: str
    ok: bool
    states: bytes


def agents(store: Store, project: str | None, name: str | None, within: timedelta) -> list[tuple[str, str]]:
    """The project and name of each agent that has logged scores in this time."""
    return store.execute(
        """SELECT project, agent FROM nightschool.agents a
           WHERE (%(project)s::text IS NULL OR project = %(project)s) AND (%(name)s::text IS NULL OR agent = %(name)s)
             AND (SELECT max(at) FROM nightschool.rankings r
                  WHERE (r.project, r.agent) = (a.project, a.agent)) > now() - %(within)s
           ORDER BY project, agent""",
        {"project": project, "name": name, "within": within},
    ).fetchall()


def newest(store: Store, project: str, agent: str) -> list[Logged]:
    """The newest rankings of a trained model, oldest first, from the backend that logged last."""
    rows = store.execute(
        """SELECT task, at, backend, scores, forecast FROM nightschool.rankings
           WHERE (project, agent, stage) = (%s, %s, 'trained') ORDER BY at DESC LIMIT %s""",
        (project, agent, REVIEWED),
    ).fetchall()
    return [Logged(*row) for row in reversed(rows) if row.backend == rows[0].backend]


def steps_after(store: Store, project: str, agent: str, rankings: list[Logged]) -> list[Step]:
    """The tool calls of these rankings' tasks, in order of time."""
    if not rankings:
        return []
    # IS TRUE makes the test a lookup in a hash, where a join or a long list might be planned badly or slowly.
    with store.cursor(row_factory=args_row(Step), binary=True) as cursor:
        return cursor.execute(
            """SELECT task, at, action, ok, states FROM nightschool.transitions
               WHERE project = %s AND agent = %s AND at BETWEEN %s AND %s + interval '1 hour'
                 AND (task IN (SELECT unnest(%b::text[]))) IS TRUE
               ORDER BY at, id LIMIT %s""",
            (project, agent, rankings[0].at, rankings[-1].at, list({one.task for one in rankings}), 20 * REVIEWED),
        ).fetchall()


def count_tasks(store: Store, project: str, agent: str, up_to: int) -> int:
    row = store.execute(
        """SELECT count(*) AS tasks FROM (
               SELECT DISTINCT task FROM nightschool.turns t
               LEFT JOIN nightschool.routes r ON (r.project, r.turn) = (t.project, t.id)
               WHERE t.project = %s AND coalesce(r.agent, t.agent) = %s LIMIT %s) tasks""",
        (project, agent, up_to),
    ).fetchall()[0]
    return int(row.tasks)


def prune(store: Store, project: str | None) -> None:
    store.execute(
        """DELETE FROM nightschool.rankings
           WHERE (%(project)s::text IS NULL OR project = %(project)s) AND at < now() - %(kept)s""",
        {"project": project, "kept": timedelta(days=KEPT_DAYS)},
    )
