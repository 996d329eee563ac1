"""Reaching goals in simulated worlds beside awdk's agent, and planning at size."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.grids import CASES, Grid, trial
from benchmarks.harness import Figure, peer_python
from nightschool import Recorder
from nightschool.home import Home
from nightschool.planning import WorldModelAgent

SEEDS = 30


def _trials(case: str) -> list[dict[str, Any]]:
    def new_agent(world: Grid, learner: str | None, seed: int) -> WorldModelAgent:
        return WorldModelAgent(None, "grid", world, learner, seed)

    return [trial(new_agent, case, seed) for seed in range(SEEDS)]


def planning(home: Home) -> Iterator[Figure]:
    """Reaching a goal, beside awdk's agent.

    Simulated grids, 30 seeds each, corner to corner with default settings. Agents first run `explore(2000)` or, where
    samples are named, a random walk with the factored learner. The time is the median CPU time of the first plan, over
    the seeds on which both agents arrive.
    """
    for case in CASES:
        command = [peer_python(), Path(__file__).with_name("awdk_planning_side.py"), case, str(SEEDS)]
        ours, theirs = _trials(case), json.loads(subprocess.check_output(command))
        reached, peer_reached = (sum(run["reached"] for run in side) for side in (ours, theirs))
        least = 28 if "slip" in case else SEEDS
        yield Figure(f"{case}: runs that reach the goal", reached, f"awdk: {peer_reached} of {SEEDS}", at_least=least)
        if both := [pair for pair in zip(ours, theirs, strict=True) if all(run["reached"] for run in pair)]:
            own, peer = (statistics.median(run["seconds"] for run in side) for side in zip(*both, strict=True))
            detail = f"{own * 1e3:.2f} ms against {peer * 1e3:.2f} ms of CPU, on {len(both)} seeds"
            yield Figure(f"{case}: time to plan, against awdk's", own / peer, detail, at_most=0.5)


def planning_at_size(home: Home) -> Iterator[Figure]:
    """Planning in a large world.

    Simulated grids, explored in full with the recorder on. A pair is a state and an action.
    """
    recorder = Recorder("benchmark")
    for size in (30, 100):
        world, cells = Grid(size), f"{size * size:,} states"
        agent = WorldModelAgent(recorder, cells, world)
        started = time.thread_time()
        explored = agent.explore(1_000_000)
        each = (time.thread_time() - started) / explored.steps * 1e6
        assert explored.complete
        yield Figure(f"{cells}: steps to explore, for each pair", explored.steps / (4 * size * size), "")
        yield Figure(f"{cells}: microseconds a step, stored", each, "CPU")
        assert recorder.flush(60)
        world.restart()
        started = time.perf_counter()
        agent = WorldModelAgent(recorder, cells, world)
        yield Figure(f"{cells}: milliseconds to load", (time.perf_counter() - started) * 1e3, "")
        started = time.thread_time()
        assert agent.run(world.goal, budget=2 * size).reached
        yield Figure(f"{cells}: milliseconds to plan and run across", (time.thread_time() - started) * 1e3, "CPU")
    recorder.close()


BENCHMARKS = {"planning": planning, "planning-size": planning_at_size}
