"""Showing that long work goes on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nightschool.formats.text import printable


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that says what is being done, on one line of standard error if that is a terminal."""
    from rich.console import Console  # Here, because listings share their modules with long commands.
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    console = Console(stderr=True, soft_wrap=True)
    display = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    line = display.add_task("")

    def show(text: str) -> None:
        if sys.stderr.isatty():
            display.update(line, description=printable(text))
            display.start()  # Only now, so that a question can be asked first.

    try:
        yield show
    finally:
        display.live.stop()
