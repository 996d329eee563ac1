"""Routes."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_script_beside(__file__)
