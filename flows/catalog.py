"""Every flow, by name. `up` serves these, `deploy` registers them and `run` runs them."""

from typing import Any

from prefect import Flow

from nightschool.flows import budgets, errors, freezes, methods, prompts, routing, steering, world_models, worlds
from nightschool.flows.cycle import catch_up, cycle, cycle_shard
from nightschool.flows.maintenance import maintain

_ALL: list[Flow[..., Any]] = [cycle, cycle_shard, catch_up, maintain]
for _capability in (world_models, errors, budgets, routing, prompts, methods, worlds, steering, freezes):
    _ALL += _capability.FLOWS

FLOWS = {flow.name: flow for flow in _ALL}
