"""`nightschool demo`: the simulated fleet in small, with the cycle off and then on."""

import shlex
import sys
import tempfile
from pathlib import Path

import click

from nightschool.cli.output import echo_table
from nightschool.deployments.store import opened
from nightschool.exceptions import NightschoolError
from nightschool.home import Home
from nightschool.simulation.agent import OFF, ON, Arm, Work
from nightschool.simulation.fleet import TICKETS_A_DAY, Run, simulate
from nightschool.simulation.lessons import lessons
from nightschool.simulation.scores import score
from nightschool.simulation.world import AGENTS

_SEED = 1


@click.command("demo")
@click.option("--days", type=click.IntRange(4, 90), default=8, show_default=True, help="How many days to simulate.")
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Keep the home in this new folder.")
def demo_command(days: int, keep: Path | None) -> None:
    """Simulate a fleet of agents with the nightly cycle off and on, and show what it learned, in a throwaway home."""
    if keep and keep.exists() and any(keep.iterdir()):
        raise NightschoolError(f"{keep} is not empty; give --keep a new folder")
    click.echo(
        f"A simulation: four agents ({', '.join(AGENTS)}) resolve {TICKETS_A_DAY} tickets a day for {days} days.\n"
        "They meet outages, drift and late feedback, first with the nightly learning cycle off and then with it on.\n"
        "The recorder, Postgres and the Prefect flows are real.\n"
    )
    with tempfile.TemporaryDirectory(prefix="nightschool-demo-") as folder:
        home = Home((keep or Path(folder, "on")).resolve())
        home.folder()  # So that a folder that cannot be made is refused before the wait.
        off, on = _live(Home(Path(folder, "off").resolve()), OFF, days), _live(home, ON, days)
        with opened(home) as store:
            learned = lessons(store, Run(ON, _SEED).project, on)

    click.echo("\nWhat the cycle learned:\n")
    for capability, lesson in learned.items():
        click.echo(click.wrap_text(lesson, 110, f"  {capability:<10}", " " * 12))
    click.echo()
    scores = {"Cycle off": score(off), "Cycle on": score(on)}
    echo_table(
        ("", "tickets failed", "cost per solved ticket", "repeated errors in 100 tickets"),
        [
            (arm, f"{one.failures:.1f}%", f"${one.usd_per_solved:.2f}", f"{one.repeats:.1f}")
            for arm, one in scores.items()
        ],
    )
    click.echo("\nThis is one short run, so expect noise. docs/benchmarks.md has 30 days, with intervals.")
    if keep:
        click.echo(f"Look around with: NIGHTSCHOOL_HOME={shlex.quote(str(home.root))} nightschool report")
    else:
        click.echo("With --keep FOLDER you can see this fleet's report. To start your own: nightschool up --detach")


def _live(home: Home, arm: Arm, days: int) -> list[Work]:
    run = Run(arm, _SEED)
    with click.progressbar(
        length=days, label=f"Days with the cycle {arm.name:<3}", show_pos=True, file=sys.stderr
    ) as bar:
        return simulate(home, [run], days, on_day=lambda: bar.update(1))[run]
