"""World-model backends."""

from nightschool.models.migrations.scripts import run_script_beside

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    run_script_beside(__file__)
