"""The demo's scene about routing: two simulated agents, one of which solves more tasks."""

import random

import click

from nightschool import Recorder
from nightschool.home import Home

_PROJECT = "billing"
_SUCCESS = {"veteran": 0.8, "novice": 0.45}
_TASKS = 200


def by_day(home: Home) -> None:
    click.echo(f"With no routing advice, the better of two agents got {_tasks_of_the_better('day')} of {_TASKS} tasks.")


def by_morning(home: Home) -> None:
    click.echo(f"\nRouting: the better of the two agents now got {_tasks_of_the_better('morning')} of {_TASKS} tasks.")


def _tasks_of_the_better(shift: str) -> int:
    rec, chance, chosen = Recorder("dispatcher", project=_PROJECT), random.Random(3), []
    rec.refresh(30)
    for number in range(_TASKS):
        with rec.task(f"{shift}-{number}", task_type="invoice") as task:
            chosen.append(task.route(_SUCCESS))
            task.finish(success=chance.random() < _SUCCESS[task.agent])
    rec.flush(30)
    return chosen.count("veteran")
