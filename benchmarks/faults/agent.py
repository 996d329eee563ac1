"""One recorder process: a simulated agent that makes every kind of event through the public API.

Each event has a key of its own, made of fields that the store keeps, so a loss and a duplicate cannot cancel out.
"""

import json
import logging
import random
import select
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from witness import Witness  # This runs as a script, so that it imports no more than an agent would.

# The clock is replaced before Nightschool can take a reference to it.
_true_time_ns, _behind_ns = time.time_ns, [0]
time.time_ns = lambda: _true_time_ns() - _behind_ns[0]
time.time = lambda: time.time_ns() / 1e9

from nightschool import BudgetExceeded, BudgetUnavailable, Recorder  # noqa: E402
from nightschool.planning import WorldModelAgent  # noqa: E402
from nightschool.worlds import Constraint, Entity, Transition, WorldModel, WorldUnavailable  # noqa: E402

TOOLS = [f"tool_{number}" for number in range(12)]
ERRORS = ["no such order {}", "timed out after {} ms", "permission denied for account {}", "invalid amount: {}"]
TOPICS = ["refund a partial delivery", "reset a password", "track a parcel", "cancel a subscription"]

_PATIENCE = 1.0


class Orders(NamedTuple):
    """`life` names the process. Times are on the monotonic clock; `steps_back` pairs one with a number of seconds."""

    life: str
    witness: str
    seed: int
    project: str
    name: str
    wide: bool
    events_a_second: float
    paced_from: float
    rush_at: float
    stock: int
    steps_back: list[tuple[float, int]]
    offline_tasks: int = 0


class Treadmill:
    def observe(self) -> dict[str, str]:
        return {"at": "start"}

    def actions(self) -> list[str]:
        return ["wait"]

    def step(self, action: str) -> tuple[dict[str, str], float, bool, dict[str, str]]:
        return self.observe(), 0.0, False, {}


class Agent:
    def __init__(self, orders: Orders, witness: Witness) -> None:
        self.orders, self.witness, self.chance = orders, witness, random.Random(f"{orders.seed} {orders.life}")
        dimensions = ["load"] if orders.wide else []
        self.rec = Recorder(orders.name, project=orders.project, mode="shadow", dimensions=dimensions)
        self.tasks = 0

    def work(self) -> None:
        """Keep to the pace until standard input closes."""
        orders, started = self.orders, time.monotonic()
        self.planner = WorldModelAgent(self.rec, orders.life, Treadmill(), timeout=_PATIENCE)
        take = {"name": "Take", "entity_type": "Stock", "from_state": "Open", "to_state": "Open"}
        self.world = WorldModel(
            entities=[Entity(id="stock", type="Stock", state="Open", attributes={"left": orders.stock})],
            transitions=[Transition(**take, sets={"left": "left - 1"})],
            constraints=[Constraint(name="InStock", applies_to="Take", rule="left >= 1")],
            store=self.rec,
        )
        steps = [step for step in orders.steps_back if step[0] > started]
        while True:
            ahead = orders.paced_from + self.witness.count / orders.events_a_second - time.monotonic()
            if select.select([sys.stdin], [], [], ahead if ahead > 0.05 else 0)[0]:
                return
            if steps and time.monotonic() >= steps[0][0]:
                _behind_ns[0] += steps[0][1] * 10**9
                self.witness.note("clock", str(steps.pop(0)[1]))
            try:
                self.do_task(self.do_the_rest)
            except Exception:
                self.witness.note("exception", traceback.format_exc())

    def work_offline(self) -> None:
        """Leave a spool with no event that takes a shared lock, and overturn tasks that others have paid for."""
        for _ in range(self.orders.offline_tasks):
            self.do_task(lambda task: None)
        for task in sys.stdin.read().split():
            self.report(task, False, 0.125)

    def call(self, kind: str, key: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        line = self.witness.expect(kind, key)
        function(*arguments, **options)
        self.witness.acknowledge(line)

    def report(self, task: str, success: bool, quality: float, at: float | None = None) -> None:
        self.call("late_outcome", f"{task} {quality}", self.rec.outcome, task, success, quality=quality, at=at)

    def do_task(self, more: Callable[[Any], None]) -> None:
        chance, witness = self.chance, self.witness
        self.tasks += 1
        id, tools = f"{self.orders.life}-{self.tasks}", chance.sample(TOOLS, chance.randint(4, 12))
        if chance.random() < 0.02:
            self.report(id, True, 0.25, at=time.time() - 60)  # It comes before its task.
        turns = [tools[:1], tools[1:]] if chance.random() < 0.1 else [tools]
        success = chance.random() < 0.8
        for number, names in enumerate(turns):
            line = witness.expect("turn", f"{id} {number}")
            with self.rec.task(id, task_type="support", approach="look it up", resume=number > 0) as task:
                witness.acknowledge(line)
                if not number:
                    more(task)
                for name in names:
                    self.use_tool(task, name)
                if names is turns[-1]:
                    lines = [witness.expect("outcome", id), *([] if success else [witness.expect("failure", id)])]
                    task.finish(success, error=None if success else "the customer gave up")
                    witness.acknowledge(*lines)
        if chance.random() < 0.1 and self.tasks > 20:
            self.report(f"{self.orders.life}-{self.tasks - 20}", chance.random() < 0.3, 0.5)

    def use_tool(self, task: Any, name: str) -> None:
        key, fails = f"{task.id} {name}", self.chance.random() < 0.08
        lines = [self.witness.expect(kind, key) for kind in ("transition", "failure")[: 1 + fails]]
        with task.tool(name) as call:
            if fails:
                call.fail(self.chance.choice(ERRORS).format(self.chance.randrange(50)))
        self.witness.acknowledge(*lines)

    def do_the_rest(self, task: Any) -> None:
        draw, rec, id = self.chance.random, self.rec, task.id
        if draw() < 0.4 and rec.advise(task.state, TOOLS[:3]):  # With no model, `order` records nothing.
            self.call("ranking", id, task.order, TOOLS[:3])
        if draw() < 0.3:
            self.call("route", id, task.route, ["large", "small"])
        if draw() < 0.4:
            self.call("prompt_use", id, task.prompt, "triage", default="Classify this ticket: {ticket}")
        if draw() < 0.01 or self.tasks == 1:
            self.call("method", id, rec.add_method, f"To {self.chance.choice(TOPICS)}, do as in {id}", id)
        if draw() < 0.03:
            line = self.witness.expect("offer", id)
            offered = task.methods(self.chance.choice(TOPICS), timeout=_PATIENCE)
            (self.witness.acknowledge if offered else self.witness.rule_out)(line)
        if draw() < 0.1:
            self.call("planning_step", id, self.planner.act, id)
        if draw() < 0.1:
            self.call("charge", id, task.charge, usd="0.000001")
        if draw() < 0.02:
            self.propose(id)
        if draw() < (0.3 if time.monotonic() > self.orders.rush_at else 0.04):
            with suppress(BudgetExceeded, BudgetUnavailable):
                for number in range(self.chance.randint(1, 5)):
                    self.pay(task, f"0.4{number}1")

    def pay(self, task: Any, most: str) -> None:
        witness, key, usd = self.witness, f"{task.id} {most}", f"0.{self.chance.randrange(10, 40)}1"
        hold, release = witness.expect("reservation", key), witness.expect("release", key)
        try:
            with task.spend(most, timeout=_PATIENCE) as call:
                witness.acknowledge(hold)
                witness.rule_out(release)
                self.call("settlement", f"{key} {usd}", call.settle, usd)
        except BudgetExceeded as refusal:
            witness.rule_out(hold, release)
            witness.note("refusal", refusal.level)
            raise
        except BudgetUnavailable:
            witness.acknowledge(release)
            raise

    def propose(self, id: str) -> None:
        verdict, denial = self.witness.expect("verdict", id), self.witness.expect("failure", f"{id} Take")
        try:
            answer = self.world.propose(entity_id="stock", transition="Take", idempotency_key=id, timeout=_PATIENCE)
        except WorldUnavailable:
            self.witness.rule_out(denial)
        else:
            self.witness.acknowledge(verdict)
            (self.witness.rule_out if answer.committed_state else self.witness.acknowledge)(denial)


class _Warnings(logging.Handler):
    """The recorder warns of what it swallows or drops, and of each full disk."""

    def __init__(self, witness: Witness) -> None:
        super().__init__()
        self._witness = witness

    def emit(self, record: logging.LogRecord) -> None:
        trouble = record.exc_info or "dropping events" in record.getMessage()
        self._witness.note("trouble" if trouble else "warning", self.format(record))


def main(orders: Orders) -> None:
    witness, log = Witness(Path(orders.witness)), logging.getLogger("nightschool")
    log.addHandler(_Warnings(witness))
    log.setLevel(logging.DEBUG)
    agent = Agent(orders, witness)
    agent.work_offline() if orders.offline_tasks else agent.work()


if __name__ == "__main__":
    main(Orders(**json.loads(sys.argv[1])))
