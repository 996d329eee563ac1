"""Environments for the planner's tests."""

from nightschool.planning import WorldModelAgent


class Machine:
    """Named states with a table of moves. A list of targets is used up in order, and its last one then repeats."""

    def __init__(self, moves, at="a", ends=(), slot="at"):
        self.moves, self.at, self.start, self.ends, self.slot = moves, at, at, ends, slot

    def observe(self):
        return {self.slot: self.at}

    def actions(self):
        assert self.at not in self.ends
        return set(self.moves.get(self.at, ()))

    def step(self, action):
        target = self.moves[self.at][action]
        self.at = target if isinstance(target, str) else target.pop(0) if len(target) > 1 else target[0]
        return self.observe(), 0.0, self.at in self.ends, {}


class Episodic(Machine):
    def reset(self):
        self.at = self.start


def explored(world, budget=2_000, store=None, scope="test", **options):
    agent = WorldModelAgent(store, scope, world, **options)
    agent.explore(budget)
    getattr(world, "restart", bool)()
    return agent


def sampled(world, samples, learner="factored", **options):
    agent = WorldModelAgent(None, "test", world, learner, **options)
    for _ in range(samples):
        agent.act(world.chance.choice(world.names))
    world.restart()
    return agent
