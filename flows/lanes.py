"""Running steps side by side, so that Postgres works for one while Python works for another."""

from collections.abc import Callable
from contextvars import copy_context
from multiprocessing.pool import ThreadPool

from nightschool.flows.report import Report


def side_by_side(report: Report, *lanes: Callable[[Report], None]) -> None:
    """Run each lane in a thread. The report reads as if they had run in this order."""
    parts = [Report(report.run, report.share) for _ in lanes]
    # Unlike an executor, this pool does not wait for its threads when the run is cancelled.
    with ThreadPool(len(lanes)) as pool:
        for running in [pool.apply_async(copy_context().run, pair) for pair in zip(lanes, parts, strict=True)]:
            running.get()
    for part in parts:
        report.totals.update(part.totals)
        report.failures += part.failures
        report.blocks += part.blocks
