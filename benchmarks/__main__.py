"""Run the named benchmarks, or all of them. Exits with 1 if a target is missed."""

import sys

from benchmarks import (
    access,
    adapters,
    backends,
    budgets,
    code,
    errors,
    faults,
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
from benchmarks.harness import throwaway_home

BENCHMARKS = {
    "accuracy": world_models.accuracy,
    "record": recorder.record,
    "advise": recorder.advise,
    "import": recorder.import_time,
    "ship": recorder.ship,
    "refit": world_models.refit,
    **errors.BENCHMARKS,
    **budgets.BENCHMARKS,
    **prompts.BENCHMARKS,
    **routing.BENCHMARKS,
    **methods.BENCHMARKS,
    **worlds.BENCHMARKS,
    **steering.BENCHMARKS,
    **backends.BENCHMARKS,
    **adapters.BENCHMARKS,
    **traces.BENCHMARKS,
    **planning.BENCHMARKS,
    **code.BENCHMARKS,
    **access.BENCHMARKS,
    **shards.BENCHMARKS,
    **scale.BENCHMARKS,
    **faults.BENCHMARKS,
}

if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
    sys.exit(f"no benchmark {min(unknown)!r}; choose from {', '.join(BENCHMARKS)}")
missed = False
for name in sys.argv[1:] or BENCHMARKS:
    with throwaway_home() as home:
        for figure in BENCHMARKS[name](home):
            print(figure, flush=True)
            missed |= not figure.met
sys.exit(missed)
