"""`nightschool demo`: a simulated agent, on real local tools, through the whole loop."""

import json
import os
import random
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import click

from nightschool import Recorder
from nightschool.cli.demos import budgets, errors, methods, prompts, routing, steering
from nightschool.cli.run import run_and_print
from nightschool.cli.world_models import describe, echo_details
from nightschool.deployments import store
from nightschool.exceptions import NightschoolError
from nightschool.home import Home

_AGENT = "order-finder"
_ORDERS = 400
_SCENES = (errors, budgets, prompts, routing, methods, steering)

Tools = dict[str, Callable[[int], object]]


@click.command("demo")
def demo_command() -> None:
    """Record a simulated agent, run the cycle and show what it learned, in a throwaway home."""
    for name in [name for name in os.environ if name.startswith(("NIGHTSCHOOL_", "AITHER_AGENT_WM"))]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="nightschool-demo-") as folder:
        os.environ["NIGHTSCHOOL_HOME"] = folder
        home = Home.from_environment()
        with (
            store.running(home),
            closing(sqlite3.connect(":memory:")) as database,
            Recorder(_AGENT, mode="shadow") as rec,
        ):
            _show(home, rec, _tools(home.folder("shop"), database))


def _show(home: Home, rec: Recorder, tools: Tools) -> None:
    chance = random.Random(1)
    click.echo(f"A simulation. By day, an agent looks up {_ORDERS} orders, trying three tools in random order.")
    calls = sum(_look_up(rec, tools, order, chance.sample(list(tools), len(tools))) for order in range(_ORDERS))
    for scene in _SCENES:
        scene.by_day(home)
    rec.flush(30)
    click.echo(f"It recorded {calls} tool calls. By night, the cycle runs on a temporary Prefect server.\n")
    run_and_print(home, "cycle", {})

    click.echo("\nWhat was learned:\n")
    echo_details(describe(home, None, _AGENT))
    rec.refresh(30)
    if (ranking := rec.advise(rec.observe(), list(tools))) is None:
        raise NightschoolError("the cycle published no advice")
    scores = ", ".join(f"{name} ({ranking['scores'][name]:+.2f})" for name in ranking["order"])
    click.echo(f"\nAdvice at the start of a task, best first: {scores}")
    advised = sum(_look_up(rec, tools, order, ranking["order"]) for order in range(_ORDERS, 2 * _ORDERS))
    click.echo(f"Following it on {_ORDERS} new orders took {advised} tool calls, against {calls} before.")
    for scene in _SCENES:
        scene.by_morning(home)


def _look_up(rec: Recorder, tools: Tools, order: int, plan: list[str]) -> int:
    """Try tools until one finds the order, and return the number of calls."""
    with rec.task(f"order-{order}", task_type="lookup") as task:
        for calls, name in enumerate(plan, start=1):
            with suppress(OSError, ValueError, LookupError), task.tool(name):
                tools[name](order)
                task.finish(success=True)
                return calls
        task.finish(success=False, error="no tool found the order")
    return len(plan)


def _tools(folder: Path, database: sqlite3.Connection) -> Tools:
    """A database that lacks a few orders, an archive with damaged files, and a cache that mostly misses."""
    chance = random.Random(0)
    database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, total REAL)")
    for order in range(2 * _ORDERS):
        document = json.dumps({"id": order, "total": 9.5})
        if chance.random() < 0.9:
            database.execute("INSERT INTO orders VALUES (?, 9.5)", (order,))
        (folder / f"{order}.json").write_text(document if chance.random() < 0.6 else document[:-5])
        if chance.random() < 0.25:
            (folder / f"{order}.cache").write_text(document)
    return {
        "read_cache": lambda order: (folder / f"{order}.cache").read_text(),
        "parse_archive": lambda order: json.loads((folder / f"{order}.json").read_text()),
        "query_database": lambda order: database.execute("SELECT * FROM orders WHERE id = ?", (order,)).fetchall()[0],
    }
