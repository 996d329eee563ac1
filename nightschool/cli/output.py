"""Printing tables and JSON."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from nightschool.formats.text import printable


def _as_json(value: object) -> str:
    return value.astimezone(UTC).isoformat() if isinstance(value, datetime) else str(value)


json_line = json.JSONEncoder(default=_as_json).encode


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=_as_json))


def echo_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(headings), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
