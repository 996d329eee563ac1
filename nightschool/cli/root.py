"""The top-level command. It imports only the module of the command that was asked for."""

import importlib
from typing import cast

import click

_MODULES = {
    "demo": "demo",
    "up": "service",
    "down": "service",
    "deploy": "deploy",
    "doctor": "doctor",
    "import": "transfer",
    "export": "transfer",
    "run": "run",
    "wm": "world_models",
    "steer": "steering",
    "errors": "errors",
    "budget": "budgets",
    "prompts": "prompts",
    "routing": "routing",
    "methods": "methods",
    "world": "worlds",
    "code": "code",
    "logins": "logins",
    "freeze": "freezes",
    "unfreeze": "freezes",
    "forget": "forget",
    "backup": "backups",
    "restore": "backups",
    "config": "settings",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"nightschool.cli.{_MODULES[cmd_name]}")
        return cast(click.Command, getattr(module, f"{cmd_name}_command"))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nightschool")
def root() -> None:
    """Agents record by day; Prefect flows learn from it by night."""
