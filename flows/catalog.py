"""Every flow, by name. `up` serves these and `run` runs them."""

from typing import Any

from prefect import Flow

from nightschool.flows import budgets, errors, methods, prompts, routing, steering, worlds
from nightschool.flows.cycle import catch_up, cycle
from nightschool.flows.maintenance import maintain
from nightschool.flows.world_models import refit, release_world_model, rollback_world_model

_ALL: list[Flow[..., Any]] = [cycle, catch_up, refit, maintain, rollback_world_model, release_world_model]
_ALL += errors.FLOWS + budgets.FLOWS + routing.FLOWS + prompts.FLOWS + methods.FLOWS + worlds.FLOWS + steering.FLOWS

FLOWS = {flow.name: flow for flow in _ALL}
