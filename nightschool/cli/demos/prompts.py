"""The demo's A/B test: a simulated agent that does better when its prompt stresses the rule."""

import random

import click

from nightschool import Recorder
from nightschool.exceptions import NightschoolError
from nightschool.formats import prompt_results
from nightschool.home import Home
from nightschool.models import prompt_trials, prompts, settings
from nightschool.models.advice import Decision
from nightschool.models.store import connect
from nightschool.tasks import prompt_actions

_PROJECT = "helpdesk"
_DEFAULT = "Classify this ticket: {ticket}\nYou must answer with one word."
_TICKETS = 800


def by_day(home: Home) -> None:
    rec, chance = Recorder("triager", project=_PROJECT), random.Random(2)
    _prompt_for(rec, "first")
    rec.flush(30)
    # Simulated outcomes are final at once, so the test need not wait a day for feedback.
    (file := home.root / "evolution.toml").write_text("[evolution]\noutcome_window_hours = 0\n")
    with connect(home) as store:
        settings.apply(store, file)
        lineage = prompts.one_lineage(store, _PROJECT, "triage")
        prompt_actions.evolve(store, lineage, Decision("demo", "to show a test"), "add_emphasis")
        # A fixed salt makes the demo repeatable: one random split in a thousand would be lopsided enough to block it.
        with prompts.changing(store, lineage):
            store.execute(
                "UPDATE nightschool.prompt_trials SET salt = md5('demo')::uuid WHERE project = %s", (_PROJECT,)
            )
    rec.refresh(30)
    for ticket in range(_TICKETS):
        with rec.task(f"ticket-{ticket}") as task:
            task.finish(success=chance.random() < (0.85 if "IMPORTANT" in task.prompt("triage", _DEFAULT) else 0.6))
    rec.flush(30)


def by_morning(home: Home) -> None:
    with connect(home) as store:
        trial = prompt_trials.trials(store, prompts.one_lineage(store, _PROJECT, "triage"))[0]
    if trial.state != "promoted" or trial.evidence is None:
        raise NightschoolError(f"the cycle promoted no prompt: {trial.reason}")
    rec = Recorder("triager", project=_PROJECT)
    rec.refresh(30)
    click.echo(
        f"\nA simulated triage agent split {_TICKETS} tickets between its prompt and a mutation, {trial.source}."
    )
    click.echo(f"The mutation was promoted, with a lift of {prompt_results.lift(trial.evidence, trial.metric)}.")
    click.echo(f"Every task now gets: {_prompt_for(rec, 'next')!r}")


def _prompt_for(rec: Recorder, ticket: str) -> str:
    with rec.task(ticket) as task:
        return task.prompt("triage", _DEFAULT)
