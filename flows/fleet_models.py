"""The step that learns one world model from all the agents of a project that opt in."""

from nightschool.flows.report import Report, literal
from nightschool.formats.world_models import BASELINE
from nightschool.tasks.fleet_models import find_due_fleets, refit_fleet
from nightschool.tasks.fleet_refit import FleetRefit


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    due: list[str] = []
    with report.step("Fleets"):
        due = list(filter(report.share.has, find_due_fleets(project or None, agent or None, force)))
        report.count({"Fleets due for a refit": len(due)})
    for name in due:
        with report.step(f"The fleet of {literal(name)}"):
            if result := refit_fleet(name, force, report.run):
                _describe(report, result)


def catch_up_step(report: Report, project: str | None) -> None:
    cycle_step(report, project, None, force=False)


def _describe(report: Report, result: FleetRefit) -> None:
    evidence = result.shared.evidence or {}
    report.say(
        f"Agents: {evidence['members']:,}. Transitions: {evidence['n']:,}. Why: {evidence['reason']}. "
        f"Result: {result.shared.verdict()}."
    )
    if errors := dict(evidence["errors"]):
        baseline = errors.pop(BASELINE)
        report.say(f"Held-out error: {min(errors.values()):.4f}. Doing nothing: {baseline:.4f}.")
    reasons = {member.agent: (member.evidence or {})["fallback"] for member in result.members}
    if rows := [(literal(agent), literal(reason)) for agent, reason in reasons.items() if reason]:
        report.table(("Agent served its own model", "Why"), rows)
