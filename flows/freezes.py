"""The forms with which an operator freezes a project, and ends that."""

from typing import Annotated, Any

from prefect import Flow, flow
from pydantic import Field

from nightschool.flows.alerts import alerts_step
from nightschool.flows.artifact import literal, publishing
from nightschool.flows.parameters import By, Reason
from nightschool.models.advice import Decision
from nightschool.tasks.freezes import set_frozen

Project = Annotated[str, Field(min_length=1, description="The project's name.")]


@flow(name="freeze-project")
def freeze_project(project: Project, by: By, reason: Reason) -> None:
    """In an incident: serve a project's agents their defaults and stop its experiments. Recording and guards go on."""
    _set(project, True, by, reason)


@flow(name="unfreeze-project")
def unfreeze_project(project: Project, by: By, reason: Reason) -> None:
    """Serve a frozen project its advice again, and resume its experiments."""
    _set(project, False, by, reason)


FLOWS: list[Flow[..., Any]] = [freeze_project, unfreeze_project]


def _set(project: str, frozen: bool, by: str, reason: str) -> None:
    with publishing() as artifact:
        with artifact.step("Freeze"):
            state = "frozen" if frozen else "not frozen"
            if set_frozen(project, frozen, Decision(by, reason, artifact.run)):
                artifact.say(f"{literal(project)} is now {state}, by {literal(by)}, because {literal(reason)}.")
            else:
                artifact.say(f"{literal(project)} is {state}, as it was before.")
        alerts_step(artifact)
