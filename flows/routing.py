"""The flow that updates routing, and the forms with which an operator overrides it."""

from typing import Annotated, Any

from prefect import Flow, flow
from pydantic import Field

from nightschool.flows.parameters import Agent, By, Force, Project, ProjectFilter, Reason
from nightschool.flows.report import Report, literal, reporting
from nightschool.flows.routing_chart import success_against_cost
from nightschool.flows.schedules import collapsing
from nightschool.models.advice import Decision
from nightschool.tasks import routing
from nightschool.tasks.routing_overview import HEADINGS, cells, remarks

TaskType = Annotated[str | None, Field(description="Only this task type. Leave empty for all.")]

_PROJECTS_SHOWN = 20


@flow(name="update-routing")
@collapsing
def update_routing(project: ProjectFilter = None, force: Force = False) -> None:
    """Learn from attempts' outcomes and costs which agent should get each type of task."""
    with reporting() as report:
        cycle_step(report, project, None, force)


@flow(name="pin-routing")
def pin_routing(agent: Agent, by: By, reason: Reason, task_type: TaskType = None, project: Project = "default") -> None:
    """Send tasks to one agent until `release-routing` is run."""
    with reporting() as report, report.step("Pin"):
        routing.pin_agent(project, agent, task_type or None, Decision(by, reason, report.run))
        which = literal(task_type) if task_type else "every task type"
        report.say(f"{literal(by)} pinned {which} to {literal(agent)}, because {literal(reason)}.")


@flow(name="rollback-routing")
def rollback_routing(by: By, reason: Reason, project: Project = "default") -> None:
    """Serve the previous routing policy until `release-routing` is run."""
    with reporting() as report, report.step("Rollback"):
        moved = routing.roll_back_policy(project, Decision(by, reason, report.run))
        report.say(f"{literal(by)} rolled routing back {moved}, because {literal(reason)}.")


@flow(name="release-routing")
def release_routing(by: By, reason: Reason, project: Project = "default") -> None:
    """Remove routing's pins, and end a rollback's hold."""
    with reporting() as report, report.step("Release"):
        ended = routing.release_policy(project, Decision(by, reason, report.run))
        report.say(f"{literal(by)} released routing, because {literal(reason)}: {ended}.")


FLOWS: list[Flow[..., Any]] = [update_routing, pin_routing, rollback_routing, release_routing]


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    """A policy compares all of a project's agents, so `agent` narrows nothing."""
    with report.step("Routing"):
        updated, problems = routing.update_policies(project or None, force, report.run, report.share)
        for view in routing.read_overviews(updated[:_PROJECTS_SHOWN]):
            report.say(" ".join(remarks(view, literal)))
            if view.lines:
                report.table([heading[0].upper() + heading[1:] for heading in HEADINGS], cells(view, literal))
                report.say(success_against_cost(view.agents))
        report.count({"Policies updated from new attempts or settings": len(updated)})
        if len(updated) > _PROJECTS_SHOWN:
            report.say(f"The first {_PROJECTS_SHOWN} are shown; `nightschool routing show` has them all.")
        for name, problem in problems.items():
            report.fail(f"routing in project {name!r}: {problem}")


def catch_up_step(report: Report, project: str | None) -> None:
    cycle_step(report, project, None, force=False)
