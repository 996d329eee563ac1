"""The forms with which a person decides a pending transition, and the artifact of what guards have denied."""

import json
from textwrap import shorten
from typing import Annotated, Any

from prefect import Flow, flow
from pydantic import Field

from nightschool.flows.artifact import Artifact, literal, publishing
from nightschool.flows.parameters import By, Reason
from nightschool.models.advice import Decision
from nightschool.models.worlds import PendingItem, Rate
from nightschool.tasks import worlds

AuditRef = Annotated[str, Field(pattern=r"\S", description="The item's audit_ref, from `nightschool world pending`.")]
ItemProject = Annotated[str, Field(min_length=1, description="The item's project.")]

_RATES_SHOWN = 20
_CELL_LENGTH = 300


@flow(name="approve-transition")
def approve_transition(audit_ref: AuditRef, by: By, reason: Reason, project: ItemProject = "default") -> None:
    """Commit an escalated transition, if the entity's state and the DENY guards allow it now."""
    with publishing() as artifact, artifact.step("Approval"):
        verdict = worlds.decide_item(project, audit_ref, True, Decision(by, reason, artifact.run))
        if committed := verdict.committed_state:
            states = literal(committed.previous_state), literal(committed.current_state)
            artifact.say(f"{literal(verdict.entity_id)} went from {states[0]} to {states[1]}: `{verdict.audit_ref}`.")
            artifact.say(f"By {literal(by)}, because {literal(reason)}.")
        else:
            artifact.fail(f"nothing was committed, and the item is closed. {verdict.message}")


@flow(name="reject-transition")
def reject_transition(audit_ref: AuditRef, by: By, reason: Reason, project: ItemProject = "default") -> None:
    """Close an escalated transition, and leave its entity as it is."""
    with publishing() as artifact, artifact.step("Rejection"):
        verdict = worlds.decide_item(project, audit_ref, False, Decision(by, reason, artifact.run))
        artifact.say(f"{literal(verdict.entity_id)} is unchanged: `{verdict.audit_ref}`. {literal(verdict.message)}")


FLOWS: list[Flow[..., Any]] = [approve_transition, reject_transition]


def cycle_step(artifact: Artifact, project: str | None, agent: str | None, force: bool) -> None:
    with artifact.step("Guarded worlds"):
        rates = worlds.read_denial_rates(project or None, agent or None)
        proposals, denied = sum(one.proposals for one in rates["agent"]), sum(one.denied for one in rates["agent"])
        artifact.say(f"Proposals in the last {worlds.DAYS_REPORTED} days: {proposals:,}, of which denied: {denied:,}.")
        for by, rows in rates.items():
            if rows:
                artifact.say(f"### Denials by {by}")
                headings = "Project", by.capitalize(), "Proposals", "Denied", "Denial rate", "Escalated"
                artifact.table(headings, map(_rate_row, rows[:_RATES_SHOWN]))
            if len(rows) > _RATES_SHOWN:
                artifact.say(f"`nightschool world denials --by {by}` lists all {len(rows):,}.")
        _show_pending(artifact, worlds.read_pending_items(project or None, agent or None))


def catch_up_step(artifact: Artifact, project: str | None) -> None:
    with artifact.step("Guarded worlds"):
        _show_pending(artifact, worlds.read_pending_items(project or None, None))


def _rate_row(rate: Rate) -> list[str]:
    counts = f"{rate.proposals:,}", f"{rate.denied:,}", f"{rate.denied / rate.proposals:.1%}", f"{rate.escalated:,}"
    return [literal(rate.project), literal(rate.name), *counts]


def _show_pending(artifact: Artifact, items: list[PendingItem]) -> None:
    artifact.say(f"Transitions waiting for approval: {len(items):,}.")
    if items:
        rows = (
            [one.project, one.audit_ref, one.entity, one.agent, json.dumps(one.params, ensure_ascii=False), one.message]
            for one in items
        )
        headings = "Project", "Item", "Entity", "Agent", "Parameters", "Why"
        artifact.table(headings, ([literal(shorten(cell, _CELL_LENGTH)) for cell in row] for row in rows))
