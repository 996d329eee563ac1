"""Prefect tasks that refit fleets."""

from uuid import UUID

from nightschool.models import settings, world_models
from nightschool.models.store import connect
from nightschool.tasks import fleet_refit
from nightschool.tasks.fleet_refit import FleetRefit
from nightschool.tasks.retrying import store_task


@store_task
def find_due_fleets(project: str | None, agent: str | None, force: bool) -> list[str]:
    """The projects whose fleets are due. With `agent`, only the fleets that it belongs to."""
    with connect() as store:
        rules, newest = settings.load(store).world_model, world_models.newest_fleets(store, project)
        fleets = fleet_refit.members_by_project(store, project, rules)
    return [
        name
        for name, members in fleets.items()
        if agent is None or agent in (member.name for member in members)
        if fleet_refit.why_due(members, newest.get(name), rules, force)
    ]


@store_task
def refit_fleet(project: str, force: bool, run: UUID) -> FleetRefit | None:
    with connect() as store:
        return fleet_refit.refit_fleet(store, project, settings.load(store).world_model, force=force, run=run)
