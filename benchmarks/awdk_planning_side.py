"""The peer's half of the planning benchmark. It runs in awdk's environment and prints its trials as JSON."""

import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

from adk.world import WorldModelAgent
from grids import Grid, trial

logging.disable(logging.WARNING)
case, seeds = sys.argv[1], int(sys.argv[2])
# Its store syncs several times a step, which is no part of planning, so it goes in memory where there is such a folder.
with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:

    def new_agent(world: Grid, learner: str | None, seed: int) -> Any:
        return WorldModelAgent(Path(folder, f"{seed}.db"), "bench:grid:plan", world, learner=learner, seed=seed)

    print(json.dumps([trial(new_agent, case, seed) for seed in range(seeds)]))
