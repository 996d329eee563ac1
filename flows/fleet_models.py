"""The step that learns one world model from all the agents of a project that opt in."""

from nightschool.flows.report import Report


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    pass


def catch_up_step(report: Report, project: str | None) -> None:
    pass
