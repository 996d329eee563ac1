"""Guarded worlds."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    run_script_beside(__file__)
