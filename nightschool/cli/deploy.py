"""`nightschool deploy`."""

import click


@click.group("deploy")
def deploy_command() -> None:
    pass
