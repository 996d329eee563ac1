"""Every benchmark, under its heading on the benchmarks page.

A benchmark yields figures from a throwaway home. Its docstring goes on the page: a title, then the method.
"""

from collections.abc import Callable, Iterator

from benchmarks import (
    access,
    adapters,
    backends,
    budgets,
    code,
    errors,
    faults,
    gain,
    interfaces,
    methods,
    planning,
    prompts,
    recorder,
    routing,
    scale,
    shards,
    steering,
    traces,
    world_models,
    worlds,
)
from benchmarks.harness import Figure
from nightschool.home import Home

Benchmark = Callable[[Home], Iterator[Figure]]

SECTIONS: dict[str, dict[str, Benchmark]] = {
    "What the cycle earns": gain.BENCHMARKS,
    "The recorder": recorder.BENCHMARKS | adapters.BENCHMARKS | traces.BENCHMARKS,
    "World models and steering": world_models.BENCHMARKS | backends.BENCHMARKS | steering.BENCHMARKS,
    "Errors, prompts, routing and methods": (
        errors.BENCHMARKS | prompts.BENCHMARKS | routing.BENCHMARKS | methods.BENCHMARKS
    ),
    "Budgets and guarded worlds": budgets.BENCHMARKS | worlds.BENCHMARKS,
    "Planning and code": planning.BENCHMARKS | code.BENCHMARKS,
    "Interfaces": interfaces.BENCHMARKS,
    "Scale and faults": scale.BENCHMARKS | shards.BENCHMARKS | access.BENCHMARKS | faults.BENCHMARKS,
}
BENCHMARKS = {name: benchmark for section in SECTIONS.values() for name, benchmark in section.items()}

# The README's table: its name for a figure, the benchmark, and the figure's own name.
HEADLINES: tuple[tuple[str, str, str], ...] = ()
