"""`nightschool code`."""

import click


@click.group("code")
def code_command() -> None:
    pass
