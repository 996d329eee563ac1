"""Timing that both environments use, so it imports only the standard library."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any


def microseconds_each(function: Callable[..., object], calls: Sequence[Sequence[Any]], rounds: int = 9) -> float:
    """The median, over several rounds, of the mean time of a call."""
    means = []
    for _ in range(rounds):
        started = time.perf_counter()
        for arguments in calls:
            function(*arguments)
        means.append((time.perf_counter() - started) / len(calls) * 1e6)
    return statistics.median(means)
