"""`nightschool steer`."""

import click


@click.group("steer")
def steer_command() -> None:
    pass
