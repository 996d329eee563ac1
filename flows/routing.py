"""The flow that updates routing, and the forms with which an operator overrides it."""

from typing import Annotated, Any

from prefect import Flow, flow
from pydantic import Field

from nightschool.flows.artifact import Artifact, literal, publishing
from nightschool.flows.parameters import Agent, By, Force, Project, ProjectFilter, Reason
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
    with publishing() as artifact:
        cycle_step(artifact, project, None, force)


@flow(name="pin-routing")
def pin_routing(agent: Agent, by: By, reason: Reason, task_type: TaskType = None, project: Project = "default") -> None:
    """Send tasks to one agent until `release-routing` is run."""
    with publishing() as artifact, artifact.step("Pin"):
        routing.pin_agent(project, agent, task_type or None, Decision(by, reason, artifact.run))
        which = literal(task_type) if task_type else "every task type"
        artifact.say(f"{literal(by)} pinned {which} to {literal(agent)}, because {literal(reason)}.")


@flow(name="rollback-routing")
def rollback_routing(by: By, reason: Reason, project: Project = "default") -> None:
    """Serve the previous routing policy until `release-routing` is run."""
    with publishing() as artifact, artifact.step("Rollback"):
        moved = routing.roll_back_policy(project, Decision(by, reason, artifact.run))
        artifact.say(f"{literal(by)} rolled routing back {moved}, because {literal(reason)}.")


@flow(name="release-routing")
def release_routing(by: By, reason: Reason, project: Project = "default") -> None:
    """Remove routing's pins, and end a rollback's hold."""
    with publishing() as artifact, artifact.step("Release"):
        ended = routing.release_policy(project, Decision(by, reason, artifact.run))
        artifact.say(f"{literal(by)} released routing, because {literal(reason)}: {ended}.")


FLOWS: list[Flow[..., Any]] = [update_routing, pin_routing, rollback_routing, release_routing]


def cycle_step(artifact: Artifact, project: str | None, agent: str | None, force: bool) -> None:
    """A policy compares all of a project's agents, so `agent` narrows nothing."""
    with artifact.step("Routing"):
        updated, problems = routing.update_policies(project or None, force, artifact.run, artifact.share)
        for view in routing.read_overviews(updated[:_PROJECTS_SHOWN]):
            artifact.say(" ".join(remarks(view, literal)))
            if view.lines:
                artifact.table([heading[0].upper() + heading[1:] for heading in HEADINGS], cells(view, literal))
                artifact.say(success_against_cost(view.agents))
        artifact.count({"Policies updated from new attempts or settings": len(updated)})
        if len(updated) > _PROJECTS_SHOWN:
            artifact.say(f"The first {_PROJECTS_SHOWN} are shown; `nightschool routing show` has them all.")
        for name, problem in problems.items():
            artifact.fail(f"routing in project {name!r}: {problem}")


def catch_up_step(artifact: Artifact, project: str | None) -> None:
    cycle_step(artifact, project, None, force=False)
