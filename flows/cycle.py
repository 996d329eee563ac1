"""The two scheduled flows, which run the steps of the others."""

from prefect import flow

from nightschool.flows import budgets, errors, prompts
from nightschool.flows.alerts import alerts_step
from nightschool.flows.maintenance import prune_step, spool_step
from nightschool.flows.parameters import AgentFilter, Force, ProjectFilter
from nightschool.flows.report import reporting
from nightschool.flows.world_models import refit_step


@flow(name="cycle")
def cycle(project: ProjectFilter = None, agent: AgentFilter = None, force: Force = False) -> None:
    """The nightly cycle: every learning step, and maintenance."""
    with reporting() as report:
        spool_step(report)
        refit_step(report, project, agent, force)
        errors.cycle_step(report, project, agent, force)
        budgets.cycle_step(report, project, agent, force)
        prompts.cycle_step(report, project, agent, force)
        prune_step(report)
        alerts_step(report)


@flow(name="catch-up")
def catch_up(project: ProjectFilter = None) -> None:
    """Between cycles: refits that are due, error mining, rollups, checks for harm and alerts. It promotes nothing."""
    with reporting() as report:
        spool_step(report)
        refit_step(report, project, None, force=False)
        errors.catch_up_step(report, project)
        budgets.catch_up_step(report, project)
        prompts.catch_up_step(report, project)
        alerts_step(report)
