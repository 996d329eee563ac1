"""Simulated worlds and the trials on them. Both environments use this, so it imports only the standard library."""

import random
import time
from collections.abc import Callable, Iterable
from typing import Any

MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
Cell = tuple[int, int]


class Grid:
    """A square of cells. With chance `slip`, a move goes in one of the other three directions."""

    domain = "grid"

    def __init__(
        self, size: int, actions: int = 4, slip: float = 0.0, walls: Iterable[Cell] = (), seed: int = 0
    ) -> None:
        self.size, self.slip, self.walls, self.chance = size, slip, set(walls), random.Random(seed)
        self.names = [*MOVES, *(f"wait-{index}" for index in range(actions - 4))]
        self.chance.shuffle(self.names)
        self.goal = {"x": str(size - 1), "y": str(size - 1)}
        self.restart()

    def restart(self) -> None:
        self.at = (0, 0)

    def observe(self, state: object = None) -> dict[str, str]:
        return {"x": str(self.at[0]), "y": str(self.at[1])}

    def actions(self) -> list[str]:
        return self.names

    def step(self, action: str) -> tuple[dict[str, str], float, bool, dict[str, Any]]:
        if action in MOVES:
            if self.chance.random() < self.slip:
                action = self.chance.choice([other for other in MOVES if other != action])
            cell = (self.at[0] + MOVES[action][0], self.at[1] + MOVES[action][1])
            if min(cell) >= 0 and max(cell) < self.size and self.is_open(cell):
                self.at = cell
        return self.observe(), 0.0, False, {}

    def is_open(self, cell: Cell) -> bool:
        return cell not in self.walls


class KeyAndDoor(Grid):
    """A wall down the middle, whose door opens from beside it with the key. Each seed places the key and the door."""

    def __init__(self, size: int, seed: int = 0) -> None:
        super().__init__(size, walls=[(size // 2, y) for y in range(size)], seed=seed)
        self.names += ["take", "open"]
        self.key = (self.chance.randrange(size // 2), self.chance.randrange(1, size))
        self.door = (size // 2, self.chance.randrange(size))

    def restart(self) -> None:
        self.at, self.held, self.opened = (0, 0), False, False

    def observe(self, state: object = None) -> dict[str, str]:
        return super().observe() | {"key": "held" if self.held else "lying", "door": "open" if self.opened else "shut"}

    def step(self, action: str) -> tuple[dict[str, str], float, bool, dict[str, Any]]:
        self.held |= action == "take" and self.at == self.key
        self.opened |= action == "open" and self.held and (self.at[0] + 1, self.at[1]) == self.door
        return super().step(action)

    def is_open(self, cell: Cell) -> bool:
        return self.opened if cell == self.door else super().is_open(cell)


# Each case: its world by seed, and how many random samples the factored learner gets in place of exploring.
CASES: dict[str, tuple[Callable[[int], Grid], int]] = {
    "5x5, 4 actions": (lambda seed: Grid(5, seed=seed), 0),
    "5x5, 13 actions": (lambda seed: Grid(5, 13, seed=seed), 0),
    "5x5, 50 actions": (lambda seed: Grid(5, 50, seed=seed), 0),
    "8x8": (lambda seed: Grid(8, seed=seed), 0),
    "7x7, key and door": (lambda seed: KeyAndDoor(7, seed), 0),
    "5x5, 20% slip": (lambda seed: Grid(5, slip=0.2, seed=seed), 0),
    "6x6, 150 samples": (lambda seed: Grid(6, seed=seed), 150),
}
EXPLORING = 2_000


def trial(new_agent: Callable[[Grid, str | None, int], Any], case: str, seed: int) -> dict[str, Any]:
    """Learn, go back to the corner, time the first plan, then run with the default budget."""
    make, samples = CASES[case]
    world = make(seed)
    agent = new_agent(world, "factored" if samples else None, seed)
    for _ in range(samples):
        agent.act(world.chance.choice(world.names))
    if not samples:
        agent.explore(EXPLORING)
    world.restart()
    start = world.observe()
    started = time.thread_time()
    plan = agent.plan(world.goal, state=start)
    seconds = time.thread_time() - started
    reached = agent.run(world.goal).reached and world.goal.items() <= world.observe().items()
    return {"reached": reached, "seconds": seconds, "plan": list(plan.actions)}
