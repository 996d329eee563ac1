"""`nightschool doctor`."""

import sys
from dataclasses import asdict

import click

from nightschool.cli import options
from nightschool.cli.output import echo_json, echo_table
from nightschool.deployments.health import examine
from nightschool.home import Home


@click.command("doctor")
@click.argument("topic", required=False, type=click.Choice(["routing"]))
@options.as_json
def doctor_command(topic: str | None, as_json: bool) -> None:
    """Check the store, the schedules, the last cycle and the spool. Exits with 1 on a problem."""
    if topic:
        from nightschool.cli.routing import show

        click.get_current_context().invoke(show, as_json=as_json)
        return
    findings = examine(Home.from_environment())
    if as_json:
        echo_json([asdict(finding) for finding in findings])
    else:
        echo_table(["check", "status", "detail"], ([found.check, found.status, found.detail] for found in findings))
    sys.exit(any(finding.status == "problem" for finding in findings))
