"""The two scheduled flows, which run the steps of the others."""

from prefect import flow

from nightschool.flows import budgets, errors, fleet_models, methods, prompts, routing, steering, worlds
from nightschool.flows.alerts import alerts_step
from nightschool.flows.maintenance import prune_step, spool_step
from nightschool.flows.parameters import AgentFilter, Force, ProjectFilter
from nightschool.flows.report import reporting
from nightschool.flows.world_models import refit_step

# In the order in which they feed each other: prompts are enriched with mined errors and thriving methods.
_CAPABILITIES = (fleet_models, steering, worlds, errors, budgets, routing, methods, prompts)


@flow(name="cycle")
def cycle(project: ProjectFilter = None, agent: AgentFilter = None, force: Force = False) -> None:
    """The nightly cycle: every learning step, and maintenance."""
    with reporting() as report:
        spool_step(report)
        refit_step(report, project, agent, force)
        for capability in _CAPABILITIES:
            capability.cycle_step(report, project, agent, force)
        prune_step(report)
        alerts_step(report)


@flow(name="catch-up")
def catch_up(project: ProjectFilter = None) -> None:
    """Between cycles: due refits, error mining, rollups, routing, checks for harm and alerts. It promotes nothing."""
    with reporting() as report:
        spool_step(report)
        refit_step(report, project, None, force=False)
        for capability in _CAPABILITIES:
            capability.catch_up_step(report, project)
        alerts_step(report)
