"""Prefect tasks that mine failures into patterns."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from prefect import get_run_logger

from nightschool.exceptions import StoreUnavailable
from nightschool.models import error_mining, errors
from nightschool.models.errors import Filter, Pattern
from nightschool.models.store import connect
from nightschool.tasks.error_mining import mine
from nightschool.tasks.retrying import store_task

_SHOWN = 20


@dataclass(frozen=True)
class Survey:
    top: list[Pattern]
    new: list[Pattern]
    rising: list[Pattern]


@store_task
def mine_failures(project: str | None, force: bool) -> tuple[int, dict[str, str]]:
    """Return how many failures were new, and the error of each project that could not be mined. The rest go on."""
    taken, problems = 0, {}
    with connect() as store:
        projects = error_mining.projects(store) if project is None else [project]
    for name in projects:
        try:
            with connect() as store:
                taken += mine(store, name, force=force)
        except StoreUnavailable:
            raise
        except Exception as error:
            get_run_logger().exception("Mining the failures of %r failed", name)
            problems[name] = f"{type(error).__name__}: {error}"
    return taken, problems


@store_task
def survey_patterns(project: str | None, agent: str | None) -> Survey:
    which = Filter(project, agent=agent)
    with connect() as store:
        return Survey(
            top=errors.patterns(store, which, _SHOWN, "urgency"),
            new=errors.patterns(store, replace(which, new_since=datetime.now(UTC) - timedelta(days=1)), _SHOWN),
            rising=errors.patterns(store, replace(which, rising=True), _SHOWN),
        )
