"""`nightschool logins`."""

import click


@click.group("logins")
def logins_command() -> None:
    pass
