"""Publishing, holding and withdrawing advice of any kind."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any
from uuid import UUID

from psycopg.types.json import Json, Jsonb

from nightschool.exceptions import NightschoolError
from nightschool.formats.advice import NO_ADVICE, Advice, Key
from nightschool.formats.text import free_text, identifier
from nightschool.models.store import Store, lock

_KEY = "(project, kind, name) = (%(project)s, %(kind)s, %(name)s)"


@dataclass(frozen=True)
class Decision:
    """Who asked for an operator's action and why. With a flow's `run` id, a retry does not repeat the action."""

    by: str
    reason: str
    run: UUID | None = None


@dataclass(frozen=True)
class Move:
    """The version served before and after an operator's action. None means that nothing is served."""

    before: int | None
    after: int | None

    def __str__(self) -> str:
        before, after = (f"version {number}" if number else "no advice" for number in (self.before, self.after))
        return f"from {before} to {after}"


def lock_key(store: Store, key: Key) -> None:
    """Keep others from publishing or moving this advice until the transaction ends."""
    lock(store, "advice", key.project, shared=True)
    lock(store, "advice", *key)


def lock_project(store: Store, project: str) -> None:
    """The same for all of a project's advice."""
    lock(store, "advice", project)


def publish(store: Store, key: Key, body: Any, evidence: Any, run: UUID | None = None) -> int:
    """Add a version and serve it, unless a rollback holds. Return its number.

    The caller's transaction must hold the key's lock.
    """
    row = store.execute(
        f"""WITH added AS (
                INSERT INTO nightschool.advice (project, kind, name, version, body, evidence, run)
                SELECT %(project)s, %(kind)s, %(name)s, coalesce(max(version), 0) + 1, %(body)s, %(evidence)s, %(run)s
                FROM nightschool.advice WHERE {_KEY}
                RETURNING project, kind, name, version
            ), served AS (
                INSERT INTO nightschool.serving AS s SELECT * FROM added
                ON CONFLICT (project, kind, name) DO UPDATE SET version = excluded.version WHERE NOT s.held
            )
            SELECT version FROM added""",
        key._asdict() | {"body": Json(body), "evidence": Jsonb(evidence), "run": run},
    ).fetchall()[0]
    return int(row.version)


def published_by(store: Store, key: Key, run: UUID | None) -> tuple[int, Any] | None:
    """The version and evidence that a flow run has already published, if it has."""
    query = f"SELECT version, evidence FROM nightschool.advice WHERE {_KEY} AND run = %(run)s"
    row = store.execute(query, key._asdict() | {"run": run}).fetchone()
    return (row.version, row.evidence) if row else None


def projects_published_by(store: Store, kind: str, run: UUID) -> list[str]:
    query = "SELECT DISTINCT project FROM nightschool.advice WHERE (kind, run) = (%s, %s)"
    return [row.project for row in store.execute(query, (kind, run))]


def served(store: Store, key: Key) -> Advice:
    row = store.execute(
        f"""SELECT tag::text, version, body
            FROM nightschool.serving JOIN nightschool.advice USING (project, kind, name, version) WHERE {_KEY}""",
        key._asdict(),
    ).fetchone()
    return Advice(*row) if row else NO_ADVICE


def served_keys(store: Store) -> list[Key]:
    rows = store.execute("SELECT project, kind, name FROM nightschool.serving WHERE version IS NOT NULL")
    return [Key(*row) for row in rows]


def news(store: Store, held: Mapping[Key, Advice]) -> dict[Key, Advice]:
    """What an agent that holds these copies would be sent."""
    tags = Jsonb([key._asdict() | {"tag": copy.tag} for key, copy in held.items()])
    return {
        Key(*row[:3]): Advice(*row[3:]) for row in store.execute("SELECT * FROM nightschool.read_advice(%s)", (tags,))
    }


def roll_back(store: Store, key: Key, decision: Decision) -> Move:
    """Serve the version before the present one, or nothing if there is none, and hold that until `release`."""
    return _move(store, key, decision, "rollback")


def release(store: Store, key: Key, decision: Decision) -> Move:
    """End a hold and serve the newest version."""
    return _move(store, key, decision, "release")


def _move(store: Store, key: Key, decision: Decision, action: str) -> Move:
    backwards = action == "rollback"
    with store.transaction():
        lock_key(store, key)
        if done := audited(store, decision):
            return Move(**done)
        now = store.execute(f"SELECT version, held FROM nightschool.serving WHERE {_KEY}", key._asdict()).fetchone()
        subject = f"the {key.kind.replace('_', ' ')} of {key.name!r} in project {key.project!r}"
        if backwards and (now is None or now.version is None):
            raise NightschoolError(f"no version of {subject} is served, so there is nothing to roll back")
        if now is None or not (backwards or now.held):
            raise NightschoolError(f"{subject} is not held, so there is nothing to release")
        moved = store.execute(
            f"""UPDATE nightschool.serving SET held = %(backwards)s, version = (
                    SELECT max(version) FROM nightschool.advice
                    WHERE {_KEY} AND (NOT %(backwards)s OR version < %(now)s)
                ) WHERE {_KEY} RETURNING version""",
            key._asdict() | {"backwards": backwards, "now": now.version},
        ).fetchall()[0]
        move = Move(now.version, moved.version)
        audit(store, key, action, decision, asdict(move))
    return move


def withdraw(store: Store, key: Key) -> int:
    """Delete every version, and return how many there were. The caller's transaction must hold the key's lock."""
    store.execute(f"DELETE FROM nightschool.serving WHERE {_KEY}", key._asdict())
    return store.execute(f"DELETE FROM nightschool.advice WHERE {_KEY}", key._asdict()).rowcount


def audit(store: Store, key: Key, action: str, decision: Decision, detail: dict[str, Any]) -> None:
    store.execute(
        """INSERT INTO nightschool.audit (project, action, subject, actor, reason, detail, run)
           VALUES (%s, %s, %s, %s, %s, %s, %s)""",
        (
            key.project,
            f"{key.kind}.{action}",
            key.name,
            identifier(decision.by),
            free_text(decision.reason),
            Jsonb(detail),
            decision.run,
        ),
    )


def audited(store: Store, decision: Decision) -> dict[str, Any] | None:
    """The audit entry's detail, if an earlier try of the same flow run has carried the decision out."""
    row = store.execute("SELECT detail FROM nightschool.audit WHERE run = %s", (decision.run,)).fetchone()
    return row.detail if row else None


def prune(store: Store, kind: str | None, keep: int) -> int:
    """Delete old versions of one kind or all, but the newest `keep`, and the served one with the `keep` before it."""
    return store.execute(
        """DELETE FROM nightschool.advice a
           USING nightschool.serving s,
                 LATERAL (SELECT max(version) AS newest FROM nightschool.advice n
                          WHERE (n.project, n.kind, n.name) = (s.project, s.kind, s.name)) n
           WHERE (a.project, a.kind, a.name) = (s.project, s.kind, s.name) AND s.kind = coalesce(%(kind)s, s.kind)
             AND a.version <= n.newest - %(keep)s
             AND (s.version IS NULL OR a.version NOT BETWEEN s.version - %(keep)s AND s.version)""",
        {"kind": kind, "keep": keep},
    ).rowcount
