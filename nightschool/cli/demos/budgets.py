"""The demo's scene about budgets: a simulated task that loops until its cap stops it."""

import click

from nightschool import BudgetExceeded, Recorder
from nightschool.exceptions import NightschoolError
from nightschool.formats.budgets import dollars
from nightschool.home import Home
from nightschool.models import budget_reports
from nightschool.models.store import connect

_PROJECT = "research"
_CALLS = 1_000


def by_day(home: Home) -> None:
    rec = Recorder("researcher", project=_PROJECT)
    calls = 0
    try:
        with rec.task("runaway", task_type="survey") as task:
            while calls < _CALLS:
                with task.spend(max_usd="0.50") as call:
                    call.settle(usd="0.42")
                calls += 1
    except BudgetExceeded as refusal:
        click.echo(
            f"A runaway task set out to make {_CALLS:,} calls of $0.42. Its budget stopped it after {calls}, "
            f"with {dollars(refusal.spent)} spent of the {refusal.level} cap of {dollars(refusal.limit)}."
        )
    else:
        raise NightschoolError("no cap stopped the runaway task")
    with rec.task("summary", task_type="survey") as task:
        with task.spend(max_usd="0.50") as call:
            call.settle(usd="0.12")
        task.finish(success=True)
    rec.flush(30)


def by_morning(home: Home) -> None:
    with connect(home) as store:
        tasks = [one for one in budget_reports.standings(store, _PROJECT) if one.level == "task"]
    states = (f"{one.name} spent {dollars(one.spent)} and {'is paused' if one.paused else 'went on'}" for one in tasks)
    click.echo(
        f"\nBudgets: {'; '.join(states)}. Only a person lifts a pause, with `nightschool budget raise` or `ack`."
    )
