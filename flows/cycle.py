"""The two scheduled flows, which run the steps of the others, and the flow that does one shard of a cycle."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal
from uuid import UUID

from prefect import flow
from pydantic import Field

from nightschool.flows import budgets, errors, fleet_models, methods, prompts, routing, steering, worlds
from nightschool.flows.alerts import alerts_step
from nightschool.flows.lanes import side_by_side
from nightschool.flows.maintenance import prune_step, spool_step
from nightschool.flows.parameters import AgentFilter, Force, ProjectFilter
from nightschool.flows.report import Report, reporting
from nightschool.flows.schedules import collapsing
from nightschool.flows.shards import SHARD_FLOW, holding, revival_step, share_out, sole_cycle, work_on
from nightschool.flows.world_models import refit_step
from nightschool.models.shards import MAX_SHARDS, Part
from nightschool.tasks.shards import has_new_work

Shards = Annotated[int, Field(ge=1, le=MAX_SHARDS, description="Into how many flow runs each stage is divided.")]
Patience = Annotated[float, Field(ge=0, description="Seconds a shard waits for a worker before the cycle does it.")]
Stage = Literal["learn", "publish"]
Step = Callable[[Report, str | None, str | None, bool], None]

# A stage's lanes run side by side. A step keeps to `report.share`, and may build on the steps before it in its lane,
# only within one project.
_STAGES = {
    "learn": (
        (refit_step, fleet_models.cycle_step),
        (errors.mining_step, methods.review_step, routing.cycle_step),
    ),
    "publish": ((steering.cycle_step,), (methods.index_step, prompts.cycle_step)),
}
_CAPABILITIES = (fleet_models, steering, worlds, errors, budgets, routing, methods, prompts)


@flow(name="cycle")
@collapsing
def cycle(
    project: ProjectFilter = None,
    agent: AgentFilter = None,
    force: Force = False,
    shards: Shards = 1,
    patience: Patience = 30,
) -> None:
    """The nightly cycle: every learning step, and maintenance."""
    with reporting() as report, sole_cycle(report.run, whole=not (project or agent)):
        spool_step(report)
        # Starting flow runs takes longer than finding that there is nothing to do.
        is_shared = shards > 1 and not agent and (force or has_new_work(report.run, project or None))

        def run_stage(stage: Stage, report: Report) -> None:
            steps = partial(_run_steps, stage, project, agent, force)
            if is_shared:
                share_out(report, stage, steps, shards, patience, {"project": project, "force": force})
            else:
                steps(report)

        # In the order in which they feed each other: prompts are enriched with mined errors and thriving methods.
        side_by_side(
            report, partial(_run_lane, [budgets.cycle_step], project, agent, force), partial(run_stage, "learn")
        )
        errors.patterns_step(report, project, agent)
        methods.promotion_step(report, project, force)
        run_stage("publish", report)
        worlds.cycle_step(report, project, agent, force)
        prune_step(report)
        alerts_step(report)


@flow(name=SHARD_FLOW)
def cycle_shard(
    cycle: UUID, stage: Stage, shard: int, shards: Shards, project: ProjectFilter = None, force: Force = False
) -> None:
    """One shard of one stage of a cycle. The cycle starts these itself."""
    with reporting() as report:
        with holding(str(report.run)):
            work_on(report, Part(cycle, stage, shard), shards, partial(_run_steps, stage, project, None, force))
        revival_step(report)


@flow(name="catch-up")
@collapsing
def catch_up(project: ProjectFilter = None) -> None:
    """Between cycles: due refits, error mining, rollups, routing, checks for harm and alerts. It promotes nothing."""
    with reporting() as report:
        spool_step(report)
        revival_step(report)
        refit_step(report, project, None, force=False)
        for capability in _CAPABILITIES:
            capability.catch_up_step(report, project)
        alerts_step(report)


def _run_steps(stage: Stage, project: str | None, agent: str | None, force: bool, report: Report) -> None:
    side_by_side(report, *(partial(_run_lane, lane, project, agent, force) for lane in _STAGES[stage]))


def _run_lane(lane: Sequence[Step], project: str | None, agent: str | None, force: bool, report: Report) -> None:
    for step in lane:
        step(report, project, agent, force)
