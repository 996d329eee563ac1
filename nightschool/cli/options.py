"""Options that several commands share."""

import getpass
import os
from pathlib import Path
from typing import Any

import click

from nightschool.formats.text import identifier


class _Name(click.ParamType[str]):
    """A project or an agent, spelt as the recorder stores it."""

    name = "name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return identifier(value)


NAME = _Name()

any_project = click.option("--project", type=NAME, help="Only this project. By default, all of them.")
one_project = click.option("--project", type=NAME, default="default", show_default=True, help="The project.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
by = click.option("--by", default=getpass.getuser, help="Your name, for the audit trail.")
reason = click.option("--reason", default="given on the command line", help="Why, for the audit trail.")


def awdk_folder() -> Path:
    """Where awdk keeps its files, for a command that was given no path."""
    if folder := os.environ.get("AITHER_AGENT_WM_DIR"):
        return Path(folder).expanduser()
    raise click.UsageError("name a path, or set AITHER_AGENT_WM_DIR")
