"""The two scheduled flows, which run the steps of the others."""

from prefect import flow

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
        prune_step(report)


@flow(name="catch-up")
def catch_up(project: ProjectFilter = None) -> None:
    """Between cycles: ship what is waiting, and refit the models that are due."""
    with reporting() as report:
        spool_step(report)
        refit_step(report, project, None, force=False)
