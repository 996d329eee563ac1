"""The flow that mines failures into patterns."""

from textwrap import shorten
from typing import Any

from prefect import Flow, flow

from nightschool.flows.alerts import alerts_step
from nightschool.flows.maintenance import spool_step
from nightschool.flows.parameters import AgentFilter, Force, ProjectFilter
from nightschool.flows.report import Report, literal, reporting
from nightschool.flows.schedules import collapsing
from nightschool.models.errors import Pattern
from nightschool.tasks.errors import mine_failures, survey_patterns

_HEADINGS = ("Project", "Id", "Urgency", "Count", "Tasks", "Category", "Findings", "Pattern")
_PATTERN_LENGTH = 200


@flow(name="mine-errors")
@collapsing
def mine_errors(project: ProjectFilter = None, agent: AgentFilter = None, force: Force = False) -> None:
    """Group new failures into patterns, tell the agents about them, and send an event for each critical one."""
    with reporting() as report:
        spool_step(report)
        cycle_step(report, project, agent, force)
        alerts_step(report)


FLOWS: list[Flow[..., Any]] = [mine_errors]


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    """Patterns span agents, so `agent` narrows only the report."""
    mining_step(report, project, agent, force)
    patterns_step(report, project, agent)


def mining_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    with report.step("Errors"):
        taken, problems = mine_failures(project or None, force, report.share)
        report.count({"New failures mined": taken})
        for name, problem in problems.items():
            report.fail(f"the failures of project {name!r}: {problem}")


def patterns_step(report: Report, project: str | None, agent: str | None) -> None:
    with report.step("Error patterns"):
        survey = survey_patterns(project or None, agent or None)
        if survey.top:
            _section(report, "Top patterns", survey.top)
            _section(report, "New in the last 24 hours", survey.new)
            _section(report, "Rising: spikes and regressions", survey.rising)
        else:
            report.say("None.")


def catch_up_step(report: Report, project: str | None) -> None:
    cycle_step(report, project, None, force=False)


def _section(report: Report, title: str, patterns: list[Pattern]) -> None:
    report.say(f"### {title}")
    if patterns:
        report.table(_HEADINGS, map(_row, patterns))
    else:
        report.say("None.")


def _row(pattern: Pattern) -> list[str]:
    findings = ", ".join(pattern.findings())
    if spike := pattern.spike:
        findings += f" ({spike['last_hour']:,} in the last hour, usually {spike['usual']:,.1f})"
    return [
        literal(pattern.project),
        pattern.group_id,
        "**critical**" if pattern.urgency == "critical" else pattern.urgency,
        f"{pattern.count:,}",
        f"{pattern.tasks:,}",
        pattern.category + (", infrastructure" if pattern.infrastructure else ""),
        findings,
        literal(shorten(pattern.signature, _PATTERN_LENGTH)),
    ]
