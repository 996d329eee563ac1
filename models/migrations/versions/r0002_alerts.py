"""The outbox of alerts."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script_beside(__file__)
