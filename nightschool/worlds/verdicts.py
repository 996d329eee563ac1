"""What a proposal gets back."""

from enum import StrEnum
from functools import lru_cache
from os import urandom
from time import gmtime, strftime, time_ns
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class VerdictStatus(StrEnum):
    ALLOW = "ALLOW"
    DENY = "DENY"
    ESCALATE = "ESCALATE"


def new_audit_ref() -> str:
    # Time comes first, so that new verdicts meet at one end of the store's index.
    return f"audit_{time_ns() // 1_000_000:011x}{urandom(9).hex()}"


def timestamp() -> str:
    """Now, in ISO 8601 and UTC, at a third of what `datetime.isoformat` costs."""
    seconds, microseconds = divmod(time_ns() // 1000, 1_000_000)
    return f"{_second(seconds)}.{microseconds:06d}+00:00"


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))


class GuardResult(BaseModel):
    """Whether one guard passed, and if not, why."""

    model_config = ConfigDict(frozen=True)

    name: str
    passed: bool
    reason: str | None = None


class CommittedState(BaseModel):
    """The change of state that a verdict committed."""

    entity_id: str
    entity_type: str
    previous_state: str
    current_state: str
    committed_at: str = Field(default_factory=timestamp)


class VerdictOutcome(BaseModel):
    """The answer to a proposal. Only ALLOW changes anything, and in a dry run not even that."""

    status: VerdictStatus
    requested_transition: str
    entity_id: str
    approved_action: str | None = None
    rejected_action: str | None = None
    next_state: str | None = None
    guards_passed: list[str] = Field(default_factory=list)
    guard_result: list[GuardResult] = Field(default_factory=list)
    committed_state: CommittedState | None = None
    alternatives: list[str] = Field(default_factory=list)
    audit_ref: str = Field(default_factory=new_audit_ref)
    message: str | None = None
    dry_run: bool = False

    def __bool__(self) -> bool:
        """True only for ALLOW, so that `if world.propose(...)` does not act on a denial."""
        return self.status is VerdictStatus.ALLOW


def verdict_schema() -> dict[str, Any]:
    """The JSON Schema of a verdict."""
    return VerdictOutcome.model_json_schema()
