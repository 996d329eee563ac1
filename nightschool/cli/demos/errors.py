"""The demo's scene about errors: a fault becomes a pattern, and a retry avoids the approach that caused it."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

import click

from nightschool import Recorder
from nightschool.exceptions import NightschoolError
from nightschool.home import Home

_AGENT, _PROJECT = "invoice-reader", "invoices"
_TOTALS = {f"invoice-{number}": f"1,{number}.50" for number in range(101, 107)}
_APPROACHES: dict[str, Callable[[str], object]] = {
    "read the total as a float": float,
    "remove the separators first": lambda total: Decimal(total.replace(",", "")),
}


def by_day(home: Home) -> None:
    with Recorder(_AGENT, project=_PROJECT) as rec:
        for invoice in [*_TOTALS, "invoice-101"]:
            _attempt(rec, invoice, "read the total as a float")
        rec.flush(30)


def by_morning(home: Home) -> None:
    with Recorder(_AGENT, project=_PROJECT) as rec:
        rec.refresh(30)
        avoid = rec.task("invoice-101").forbidden_approaches()
        if not (avoid and (common := rec.common_failures())):
            raise NightschoolError("the cycle mined no error pattern")
        top = common[0]
        click.echo(f"\nA mined error pattern, {top['count']} failures on {top['tasks']} tasks: {top['signature']}")
        click.echo(f"Forbidden on invoice-101, having failed it twice: {avoid[0].approach!r} ({avoid[0].error})")
        approach = next(name for name in _APPROACHES if name not in avoid.approaches)
        result = "succeeded" if _attempt(rec, "invoice-101", approach) else "failed"
        click.echo(f"The retry avoided it, chose {approach!r} and {result}.")


def _attempt(rec: Recorder, invoice: str, approach: str) -> bool:
    with suppress(ValueError), rec.task(invoice, approach=approach) as task:
        with task.tool("read_total"):
            _APPROACHES[approach](_TOTALS[invoice])
        task.finish(success=True)
        return True
    return False
