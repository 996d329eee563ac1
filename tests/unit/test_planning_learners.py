"""The factored learner, users' learners and plug-ins."""

import itertools
import random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.grids import Grid
from nightschool.planning import FactoredLearner, WorldModelAgent
from tests.planning import sampled


def test_an_effect_depends_on_few_of_many_slots():
    chance, learner = random.Random(0), FactoredLearner()

    def example():
        slots = {f"noise-{n}": chance.choice("abc") for n in range(30)} | {"id": f"{chance.getrandbits(64):x}"}
        slots |= {"key": chance.choice(["held", "lost"]), "coins": str(chance.randrange(10)), "door": "shut"}
        return slots, {"door": "open"} if slots["key"] == "held" and int(slots["coins"]) >= 5 else {}

    for slots, delta in (example() for _ in range(200)):
        learner.observe(slots, "open", slots | delta)
    assert learner.train_step() == {"open": {"door": ["coins", "key"]}}
    assert all(learner.predict(slots, "open").delta == delta for slots, delta in (example() for _ in range(100)))


@given(st.integers(-50, 50).filter(bool), st.integers(-(10**9), 10**9), st.sampled_from(["{}", "{},7", "({} kg)"]))
def test_a_numeric_step_holds_for_values_never_seen(step, far, form):
    learner = FactoredLearner()
    for value in (1, 2, 3):
        learner.observe({"n": form.format(value)}, "add", {"n": form.format(value + step)})
    assert learner.predict({"n": form.format(far)}, "add").delta == {"n": form.format(far + step)}


def test_decimals_toggles_and_slots_that_come_and_go():
    learner = FactoredLearner()
    for price, lamp in itertools.product(("0.10", "0.70", "1.90"), ("on", "off")):
        after = {"price": f"{float(price) + 0.2:.2f}", "lamp": "on" if lamp == "off" else "off", "new": "yes"}
        learner.observe({"price": price, "lamp": lamp, "old": "yes"}, "go", after)
    answer = learner.predict({"price": "5.90", "lamp": "on", "old": "yes"}, "go")
    assert answer.delta == {"price": "6.10", "lamp": "off", "new": "yes", "old": None}


def test_slips_lower_the_confidence_and_leave_the_rule():
    guess = sampled(Grid(30, slip=0.2), 400).predict("right", {"x": "25", "y": "28"})
    assert (guess.source, guess.delta) == ("PREDICTED", {"x": "26"})
    assert 0.5 < guess.confidence < 0.95


class Oracle:
    name = "oracle"

    def predict(self, slots, action):
        return {"x": str(int(slots["x"]) + 1)} if action == "right" else None


def test_a_learner_object_answers_only_what_the_table_cannot():
    agent = WorldModelAgent(None, "test", Grid(3), learner := Oracle())
    assert (agent.learner, agent.learner_training) == (learner, None)
    assert agent.plan({"x": "2"}).sources == ("PREDICTED", "PREDICTED")
    assert not agent.run({"x": "3"}, 200).reached
    assert agent.predict("right", {"x": "2", "y": "0"}).source == "RECALLED"


@pytest.mark.parametrize(
    "answer", [7, "left", {"x": 1}, SimpleNamespace(delta={}, confidence=float("nan")), ZeroDivisionError]
)
def test_a_learner_that_fails_has_only_missed(answer):
    def predict(slots, action):
        slots.clear()
        return 1 / 0 if answer is ZeroDivisionError else answer

    world = Grid(3)
    agent = WorldModelAgent(None, "test", world, SimpleNamespace(name="odd", predict=predict, observe=None))
    assert agent.plan(world.goal).verdict == "NO_MODEL"
    agent.explore(100)
    assert agent.run(world.goal).reached
    assert [fault.split(" (")[0] for fault in agent.understand().degraded] == [
        f"the learner 'odd' failed in {method}" for method in ("predict", "observe")
    ]


def test_auto_asks_installed_plug_ins_first(tmp_path, monkeypatch):
    (folder := tmp_path / "oracle-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: oracle\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(
        f"[nightschool.planning_learners]\nbad = absent:X\noracle = {__name__}:Oracle\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    agent, far = sampled(Grid(9), 60, "auto"), {"x": "50", "y": "2"}
    assert agent.learner_training["engine"] == "oracle > factored"
    assert [agent.predict(action, far).engine for action in ("right", "down")] == ["oracle", "factored"]
    assert agent.understand().degraded == ["the learner 'bad' failed in loading (ModuleNotFoundError)"]
    assert sampled(Grid(9), 60).predict("right", far).engine == "factored"
