"""The store as commands open it."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches

import click

from nightschool.deployments.store import opened
from nightschool.formats.methods import GLOBAL
from nightschool.formats.text import printable
from nightschool.home import Home
from nightschool.models import names
from nightschool.models.store import Store

_NAMED = 10


@contextmanager
def opened_store(project: str | None = None, agent: str | None = None) -> Iterator[Store]:
    """Open this home's store, and warn if it knows no such project or agent.

    It is no error, because a script may ask before the first event has arrived.
    """
    with opened(Home.from_environment()) as store:
        if complaint := unknown(store, project, agent):
            click.echo(f"warning: {complaint}", err=True)
        yield store


def unknown(store: Store, project: str | None, agent: str | None = None) -> str | None:
    """Say which of the two names the store has never seen, if either, and what may have been meant."""
    if project is not None and project != GLOBAL and not names.has_project(store, project):
        return _complaint(f"project {project!r}", project, names.projects(store))
    if agent is not None and not names.has_agent(store, project, agent):
        where = "" if project is None else f" in project {project!r}"
        return _complaint(f"agent {agent!r}{where}", agent, names.agents(store, project))
    return None


def _complaint(what: str, name: str, known: list[str]) -> str:
    folded = {one.casefold(): one for one in known}
    if near := get_close_matches(name.casefold(), folded):
        hint = f"Did you mean {' or '.join(repr(folded[one]) for one in near)}?"
    elif known:
        more = f" and {len(known) - _NAMED:,} more" if known[_NAMED:] else ""
        hint = f"It has {', '.join(map(repr, known[:_NAMED]))}{more}."
    else:
        hint = "It has none yet."
    return printable(f"the store has no {what}. {hint}")
