"""Prompts and their tests."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_script_beside(__file__)
