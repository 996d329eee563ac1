"""A project's attempts, with all that method memory learns from."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from nightschool.models.store import Store


class Offer(NamedTuple):
    query: str
    methods: list[str]


class Fault(NamedTuple):
    signature: str
    pattern: str
    template: str
    infrastructure: bool


@dataclass(slots=True)
class Attempt:
    """`success` is the outcome that stands, if any. `fault` is the error that it ended with, or its last tool's."""

    task: str
    agent: str
    task_type: str | None
    approach: str | None
    success: bool | None
    expectation_match: float | None
    at: datetime
    used: list[str] = field(default_factory=list)
    offers: list[Offer] = field(default_factory=list)
    fault: Fault | None = None

    @property
    def verdict(self) -> bool | None:
        """What the attempt says about its methods. An outage says nothing."""
        return None if not self.success and self.fault and self.fault.infrastructure else self.success


def attempts(store: Store, project: str) -> list[Attempt]:
    """In the order in which they began, from one snapshot.

    Each part is one scan, put together here: after a bulk load, the planner would join the views in quadratic time.
    """
    with store.transaction():
        store.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off")
        rows = store.execute(
            """SELECT attempt, task, agent, task_type, approach, success, expectation_match, started_at
               FROM nightschool.attempts WHERE project = %s AND started_at IS NOT NULL ORDER BY started_at, task""",
            (project,),
        )
        found = {(row.task, row.attempt): Attempt(*row[1:]) for row in rows}
        rows = store.execute("SELECT id, task, attempt FROM nightschool.numbered_turns WHERE project = %s", (project,))
        of_turn = {row.id: found[row.task, row.attempt] for row in rows}

        query = "SELECT turn, used FROM nightschool.outcomes WHERE project = %s AND used <> '{}' ORDER BY at, id"
        for turn, used in store.execute(query, (project,)):
            if attempt := of_turn.get(turn):
                attempt.used = used
        query = "SELECT turn, query, methods FROM nightschool.method_offers WHERE project = %s ORDER BY at, id"
        for turn, *offer in store.execute(query, (project,)):
            if attempt := of_turn.get(turn):
                attempt.offers.append(Offer(*offer))
        faults = faults_by_signature(store, project)
        query = "SELECT turn, signature FROM nightschool.failures WHERE project = %s ORDER BY tool IS NULL, at"
        for turn, signature in store.execute(query, (project,)):
            if attempt := of_turn.get(turn):
                attempt.fault = faults.get(signature)
    return list(found.values())


def faults_by_signature(store: Store, project: str) -> dict[str, Fault]:
    """A signature that has not been mined yet is a pattern of its own."""
    rows = store.execute(
        """SELECT s.id, coalesce(s.pattern, s.id) AS pattern, coalesce(p.template, s.text) AS template, s.infrastructure
           FROM nightschool.error_signatures s
           LEFT JOIN nightschool.error_patterns p ON (p.project, p.id) = (s.project, s.pattern) WHERE s.project = %s""",
        (project,),
    )
    return {row.id: Fault(*row) for row in rows}
