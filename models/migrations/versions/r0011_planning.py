"""Transitions for planning."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    run_script_beside(__file__)
