from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightschool.recorder.task import Task

Amount = Decimal | float | str


class Spend:
    def __init__(self, task: "Task", max_usd: Amount, timeout: float) -> None: ...


def charge(
    task: "Task", usd: Amount | None, model: str | None, input_tokens: int, output_tokens: int, cached_tokens: int
) -> None: ...
