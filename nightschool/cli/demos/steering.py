"""The demo's trial of steering: a simulated agent that calls the first tool it is offered."""

import random

import click

from nightschool import Recorder
from nightschool.exceptions import NightschoolError
from nightschool.formats import steering_results
from nightschool.home import Home
from nightschool.models import settings, steering
from nightschool.models.advice import Decision
from nightschool.models.store import connect
from nightschool.tasks import steering_actions
from nightschool.tasks.refit import refit

_PROJECT, _AGENT = "library", "book-finder"
_RATES = {"old_catalogue": 0.3, "new_catalogue": 0.9}
_TASKS = 400


def by_day(home: Home) -> None:
    rec = Recorder(_AGENT, project=_PROJECT, mode="shadow")
    with connect(home) as store:
        _work(rec, "early")
        refit(store, _PROJECT, _AGENT, settings.load(store).world_model)
        _work(rec, "shadow")
        # A fixed salt makes the demo repeatable: one random split in a thousand would be lopsided enough to block it.
        store.execute("ALTER TABLE nightschool.steering_trials ALTER salt SET DEFAULT md5('demo')::uuid")
        steering_actions.start_trial(store, _PROJECT, _AGENT, Decision("demo", "to show a trial"))
        store.execute("ALTER TABLE nightschool.steering_trials ALTER salt SET DEFAULT gen_random_uuid()")
        _work(Recorder(_AGENT, project=_PROJECT, mode="steer"), "trial")
        # Simulated outcomes are final at once, so the trial need not wait a day for feedback.
        store.execute("UPDATE nightschool.exposures SET at = at - interval '1 day'")


def by_morning(home: Home) -> None:
    with connect(home) as store:
        trial = steering.trials(store, _PROJECT, _AGENT)[0]
        if trial.state != "won" or trial.evidence is None:
            raise NightschoolError(f"steering did not win its trial: {trial.reason}")
        steering_actions.approve(store, _PROJECT, _AGENT, Decision("demo", "it won"))
    success = _work(Recorder(_AGENT, project=_PROJECT, mode="steer"), "approved")
    click.echo(f"\nA simulated library agent had its tools reordered in half of {_TASKS} tasks, and steering won.")
    click.echo(steering_results.lift(trial.evidence))
    click.echo(
        f"Once approved, {success:.0%} of tasks succeed, against {trial.evidence['control']['mean']:.0%} before."
    )


def _work(rec: Recorder, batch: str) -> float:
    """Return the share of tasks that succeeded."""
    chance, found = random.Random(batch), 0
    rec.refresh(30)
    for number in range(_TASKS):
        with rec.task(f"{batch}-{number}") as task:
            name = task.order(chance.sample(list(_RATES), len(_RATES)))[0]
            with task.tool(name) as call:
                if not (works := chance.random() < _RATES[name]):
                    call.fail("the book is not listed")
            task.finish(success=works)
        found += works
    rec.flush(30)
    return found / _TASKS
