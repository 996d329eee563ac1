"""Running steps side by side, so that Postgres works for one while Python works for another."""

from collections.abc import Callable
from contextvars import copy_context
from multiprocessing.pool import ThreadPool

from nightschool.flows.artifact import Artifact


def side_by_side(artifact: Artifact, *lanes: Callable[[Artifact], None]) -> None:
    """Run each lane in a thread. The artifact reads as if they had run in this order."""
    parts = [Artifact(artifact.run, artifact.share) for _ in lanes]
    # Unlike an executor, this pool does not wait for its threads when the run is cancelled.
    with ThreadPool(len(lanes)) as pool:
        for running in [pool.apply_async(copy_context().run, pair) for pair in zip(lanes, parts, strict=True)]:
            running.get()
    for part in parts:
        artifact.totals.update(part.totals)
        artifact.failures += part.failures
        artifact.append(part)
