"""`nightschool doctor`."""

import sys
from dataclasses import asdict, astuple

import click

from nightschool.cli import options
from nightschool.cli.output import echo_json, echo_table
from nightschool.deployments.health import examine
from nightschool.home import Home


@click.command("doctor")
@click.argument("topic", required=False, type=click.Choice(["routing"]))
@options.as_json
def doctor_command(topic: str | None, as_json: bool) -> None:
    """Check the store, the schedules, the last cycle, ingest and advice. Exits with 1 on a problem."""
    if topic:
        from nightschool.cli.routing import show

        click.get_current_context().invoke(show, as_json=as_json)
        return
    found = examine(Home.from_environment())
    if as_json:
        echo_json(
            {
                "status": found.status,
                "checks": [asdict(finding) for finding in found.checks],
                "ingest": found.ingest and found.ingest._asdict(),
                "advice": {kind: age._asdict() for kind, age in found.advice.items()},
            }
        )
    else:
        echo_table(["check", "status", "detail"], map(astuple, found.checks))
    sys.exit(found.status != "ok")
