"""Every flow, by name. `up` serves these, `deploy` registers them and `run` runs them."""

from typing import Any

from prefect import Flow

from nightschool.flows import budgets, errors, freezes, methods, prompts, routing, steering, worlds
from nightschool.flows.cycle import catch_up, cycle, cycle_shard
from nightschool.flows.maintenance import maintain
from nightschool.flows.world_models import refit, release_world_model, rollback_world_model

_ALL: list[Flow[..., Any]] = [cycle, cycle_shard, catch_up, refit, maintain, rollback_world_model, release_world_model]
_ALL += errors.FLOWS + budgets.FLOWS + routing.FLOWS + prompts.FLOWS + methods.FLOWS + worlds.FLOWS + steering.FLOWS
_ALL += freezes.FLOWS

FLOWS = {flow.name: flow for flow in _ALL}
