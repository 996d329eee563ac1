"""`nightschool config`."""

import json
from pathlib import Path

import click

from nightschool.cli import options
from nightschool.cli.output import echo_json
from nightschool.cli.store import opened_store
from nightschool.formats.text import printable
from nightschool.formats.world_models import note_on_backend
from nightschool.models import settings


@click.group("config")
def config_command() -> None:
    """Show or change the settings in the store."""


@config_command.command()
@options.as_json
def show(as_json: bool) -> None:
    """Print the settings in force, as TOML."""
    with opened_store() as store:
        stored = settings.load(store)
    if as_json:
        echo_json(stored.model_dump())
    else:
        for key, value in stored.flattened().items():
            click.echo(f"{key} = {json.dumps(value)}")


@config_command.command()
@click.argument("file", type=click.Path(path_type=Path))
def apply(file: Path) -> None:
    """Replace the stored settings with those of FILE."""
    with opened_store() as store:
        changes, rules = settings.apply(store, file), settings.load(store).world_model
    echo_changes(changes)
    if not changes:
        click.echo("No setting changed.")
    for backend in dict.fromkeys([rules.backend, *(agent.backend for agent in rules.agents.values())]):
        if backend and (note := note_on_backend(backend)):
            click.echo(f"warning: {note}", err=True)


def echo_changes(changes: list[str]) -> None:
    for change in changes:
        click.echo(f"Changed {printable(change)}")
