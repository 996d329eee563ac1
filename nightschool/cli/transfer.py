"""`nightschool import` and `nightschool export`."""

import itertools
import re
import sys
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nightschool.cli import options
from nightschool.cli.output import json_line
from nightschool.deployments.store import opened
from nightschool.exceptions import NightschoolError
from nightschool.formats.text import printable
from nightschool.home import Home
from nightschool.models import budgets, errors, events, worlds

if TYPE_CHECKING:
    from nightschool.importers.loading import Tally

ERROR_PATTERN = r"^\s*Error"

_EXPORTS: dict[str, Callable[..., Generator[dict[str, Any]]]] = {
    **{what: partial(events.export, what=what) for what in events.EXPORTS},
    "failures": errors.export,
    "spend": budgets.export,
    "verdicts": worlds.export,
}
_COMPLAINTS_SHOWN = 100
_PROGRESS_SECONDS = 2.0


@click.command("import")
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path))
@click.option("--agent", type=options.NAME, help="Import everything as this agent, whatever the records say.")
@click.option("--error-pattern", default=ERROR_PATTERN, show_default=True, help="Matches a failed tool's result.")
@options.one_project
def import_command(paths: tuple[Path, ...], agent: str | None, error_pattern: str, project: str) -> None:
    """Import OpenAI or Anthropic runs and logs, OTLP traces, or awdk's files, from files and folders."""
    from nightschool.importers.loading import Importer, files_in

    try:
        pattern = re.compile(error_pattern)
    except re.error as error:
        raise NightschoolError(f"--error-pattern is not a regular expression: {error}") from None
    files = files_in(paths or [options.awdk_folder()])
    complaints = itertools.count(1)

    def complain(message: str) -> None:
        if next(complaints) <= _COMPLAINTS_SHOWN:
            click.echo(printable(message), err=True)

    with opened(Home.from_environment()) as store:
        importer = Importer(store, project, agent, pattern, complain)
        still_open = {}
        for path in files:
            if (tally := importer.read(path, _Progress(path))).is_open:
                still_open[path] = tally
            elif tally.records or tally.known or tally.bad or not tally.checkpoints:
                click.echo(_summary(path, tally))
        importer.finish()
        for path, tally in still_open.items():
            click.echo(_summary(path, tally))
        for name, verdict in importer.adopt_checkpoints():
            click.echo(f"{printable(name)}: {verdict}")
    if bad := next(complaints) - 1:
        shown = f" (the first {_COMPLAINTS_SHOWN} are listed)" if bad > _COMPLAINTS_SHOWN else ""
        raise NightschoolError(f"bad records: {bad:,}{shown}. Any good ones were imported; mend these and import again")


def _summary(path: Path, tally: "Tally") -> str:
    notes = [
        f"new records: {tally.records:,}, with transitions: {tally.transitions:,} ({tally.failed:,} failed)",
        f"already imported: {tally.known:,}",
        f"bad: {tally.bad:,}",
        tally.tokens and f"tokens read: {tally.tokens:,}",
        tally.without_work and f"traces with no tool or model span: {tally.without_work:,}",
        tally.is_torn and "the last line is unfinished, and waits for the next import",
    ]
    return f"{printable(path)}: {'; '.join(str(note) for note in notes if note)}"


class _Progress:
    """Says how far a file has come, every few seconds, in lines that suit a log as well as a terminal."""

    def __init__(self, path: Path) -> None:
        self._name, self._due = printable(path), 0.0

    def __call__(self, records: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            click.echo(f"{self._name}: {records:,} records read", err=True)


@click.command("export")
@click.argument("what", type=click.Choice(list(_EXPORTS)))
@click.option("--agent", type=options.NAME, help="Only this agent.")
@options.any_project
def export_command(what: str, agent: str | None, project: str | None) -> None:
    """Write recorded events to standard output as JSON Lines."""
    with opened(Home.from_environment()) as store, closing(_EXPORTS[what](store, project=project, agent=agent)) as rows:
        sys.stdout.writelines(f"{json_line(row)}\n" for row in rows)
        sys.stdout.flush()
