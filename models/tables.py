"""The tables as SQLModel classes. A test holds them equal to what the migrations produce."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    DateTime,
    Double,
    ForeignKeyConstraint,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlmodel import Field, SQLModel


def _column(kind: Any, *, key: bool = False, **options: Any) -> Any:
    return Field(sa_type=kind, primary_key=key, **options)


def _text(*, key: bool = False) -> Any:
    return _column(Text, key=key)


def _time(*, key: bool = False) -> Any:
    return _column(DateTime(timezone=True), key=key)


def _serial() -> Any:
    return _column(BigInteger, key=True, default=None)


class Table(SQLModel):
    metadata = MetaData(schema="nightschool")


class Agent(Table, table=True):
    """`seen` counts the agent's transitions since its last reset."""

    __tablename__ = "agents"
    project: str = _text(key=True)
    agent: str = _text(key=True)
    seen: int = _column(BigInteger)
    imported_goal: dict[str, float] | None = _column(JSONB)


class Transition(Table, table=True):
    """One tool call. `states` is the state before and after, as 16 little-endian doubles."""

    __tablename__ = "transitions"
    project: str = _column(Text(collation="C"), key=True)
    agent: str = _column(Text(collation="C"), key=True)
    at: datetime = _time(key=True)
    id: int = _serial()
    ok: bool
    task: str | None = _text()
    action: str = _text()
    previous: str | None = _text()
    states: bytes


class Turn(Table, table=True):
    """One `with rec.task(...)` block. The `attempts` view groups turns into attempts."""

    __tablename__ = "turns"
    __table_args__ = (Index("turns_by_task", "project", "task", "at"),)
    project: str = _text(key=True)
    id: UUID = Field(primary_key=True)
    task: str = _text()
    agent: str = _text()
    task_type: str | None = _text()
    approach: str | None = _text()
    resume: bool
    at: datetime = _time()


class Outcome(Table, table=True):
    """One report of how a task went. Reports are only added; the `attempts` view shows which one stands."""

    __tablename__ = "outcomes"
    __table_args__ = (Index("outcomes_by_task", "project", "task", "at"),)
    id: int = _serial()
    project: str = _text()
    task: str = _text()
    turn: UUID | None
    at: datetime = _time()
    success: bool | None
    quality: float | None = _column(Double)
    expectation_match: float | None = _column(Double)
    used: list[str] = _column(ARRAY(Text))


class Failure(Table, table=True):
    """The masked error of a tool call or, with no `tool`, of an attempt."""

    __tablename__ = "failures"
    id: int = _serial()
    project: str = _text()
    agent: str = _text()
    task: str | None = _text()
    turn: UUID | None
    tool: str | None = _text()
    error_type: str | None = _text()
    message: str | None = _text()
    at: datetime = _time()


class Ranking(Table, table=True):
    """The scores that `task.order` logged in shadow mode."""

    __tablename__ = "rankings"
    id: int = _serial()
    project: str = _text()
    agent: str = _text()
    task: str = _text()
    scores: dict[str, float] = _column(JSONB)
    at: datetime = _time()


class SpoolMark(Table, table=True):
    """How far a spool segment has been shipped."""

    __tablename__ = "spool_marks"
    project: str = _text(key=True)
    segment: str = _text(key=True)
    shipped: int = _column(BigInteger)


class SetAside(Table, table=True):
    """A spool frame that was damaged, or whose event the store rejected. Its bytes are kept."""

    __tablename__ = "set_aside"
    id: int = _serial()
    project: str = _text()
    reason: str = _text()
    frame: bytes
    at: datetime = _time()


class RecorderReport(Table, table=True):
    """The last word from one recording process."""

    __tablename__ = "recorders"
    project: str = _text(key=True)
    id: UUID = Field(primary_key=True)
    process: str = _text()
    backlog: int = _column(BigInteger)
    dropped: dict[str, int] = _column(JSONB)
    dropped_at: datetime | None = _time()
    advice: dict[str, int | None] = _column(JSONB)
    at: datetime = _time()


class Import(Table, table=True):
    """A record that has been imported. After a reset, importing it again restores its transitions and nothing else."""

    __tablename__ = "imports"
    project: str = _text(key=True)
    agent: str = _text(key=True)
    digest: UUID = Field(primary_key=True)
    was_reset: bool


class Advice(Table, table=True):
    """One immutable version of advice, with the evidence that admitted it."""

    __tablename__ = "advice"
    __table_args__ = (UniqueConstraint("project", "kind", "name", "run", name="advice_once_per_run"),)
    project: str = _text(key=True)
    kind: str = _text(key=True)
    name: str = _text(key=True)
    version: int = Field(primary_key=True)
    tag: UUID
    body: dict[str, Any] = _column(JSON)
    evidence: dict[str, Any] = _column(JSONB)
    run: UUID | None
    at: datetime = _time()


class Serving(Table, table=True):
    """The version that agents get. While it is `held`, publishing does not move it."""

    __tablename__ = "serving"
    __table_args__ = (
        ForeignKeyConstraint(
            ["project", "kind", "name", "version"], ["advice.project", "advice.kind", "advice.name", "advice.version"]
        ),
    )
    project: str = _text(key=True)
    kind: str = _text(key=True)
    name: str = _text(key=True)
    version: int | None
    held: bool


class AuditEntry(Table, table=True):
    """What an operator did, and why."""

    __tablename__ = "audit"
    id: int = _serial()
    project: str = _text()
    action: str = _text()
    subject: str = _text()
    actor: str = _text()
    reason: str = _text()
    detail: dict[str, Any] = _column(JSONB)
    run: UUID | None = Field(unique=True)
    at: datetime = _time()


class StoredSettings(Table, table=True):
    __tablename__ = "settings"
    source: str = _text(key=True)
    body: dict[str, Any] = _column(JSONB)
    at: datetime = _time()


class LastRun(Table, table=True):
    """How each flow last ended, kept here so that `doctor` can tell without Prefect."""

    __tablename__ = "last_runs"
    flow: str = _text(key=True)
    run: UUID
    error: str | None = _text()
    at: datetime = _time()
