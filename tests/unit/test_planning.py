"""Planning and exploring, in memory."""

import os
import random
import runpy
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.grids import CASES, Grid, KeyAndDoor, trial
from nightschool.planning import PlanningError, WorldModelAgent, experience
from tests.harness import ROOT
from tests.planning import Episodic, Machine, explored, sampled


@pytest.mark.parametrize("case", CASES)
def test_the_goal_is_reached_in_each_simulated_world(case):
    for seed in range(3):
        assert trial(lambda *rest: WorldModelAgent(None, "test", *rest), case, seed)["reached"]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("counter", ["NO_MODEL", "OK warmer warmer warmer PREDICTED PREDICTED PREDICTED", "True"]),
        ("order", ["UNREACHABLE", "Ship Deliver GiveCredit from Paid", "True Credited"]),
    ],
)
def test_the_examples(name, lines, capsys):
    runpy.run_path(str(ROOT / f"examples/planning/{name}.py"))
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.parametrize("learner", [None, "factored", "auto"])
def test_with_nothing_known_nothing_is_guessed_or_done(learner):
    world = Grid(3)
    agent = WorldModelAgent(None, "test", world, learner)
    assert (agent.predict("up").source, agent.predict("up").confidence) == ("NONE", 0)
    assert (agent.plan(world.goal).verdict, agent.plan(world.goal).actions) == ("NO_MODEL", ())
    assert not agent.step(world.goal).executed
    assert (agent.run(world.goal).verdict, agent.understand().transitions) == ("NO_MODEL", 0)
    assert agent.run({"x": 0, "key": None}).reached


def test_a_prediction_names_its_source():
    world = Grid(9)
    agent = WorldModelAgent(None, "test", world, "factored")
    for action in ("right", "down", "left", "right", "down", "right"):
        agent.act(action)
    recalled, predicted = agent.predict("right", {"x": "0", "y": "0"}), agent.predict("right", {"x": "6", "y": "5"})
    assert (recalled.source, recalled.confidence, recalled.delta) == ("RECALLED", 1, {"x": "1"})
    assert (predicted.source, predicted.state, predicted.engine) == ("PREDICTED", {"x": "7", "y": "5"}, "factored")
    assert 0 < predicted.confidence < 1
    assert agent.predict("up").source == "NONE"


def test_the_same_change_in_other_states_is_generalized():
    agent = WorldModelAgent(None, "test", Grid(9))
    for action in ("right", "left", "down", "right"):
        agent.act(action)
    guess = agent.predict("right", {"x": "0", "y": "7"})
    assert (guess.source, guess.delta, guess.support) == ("GENERALIZED", {"x": "1"}, 2)
    assert agent.predict("right", {"x": "5", "y": "7"}).confidence < 0.5 < guess.confidence < 1


def test_a_step_takes_one_action_of_a_shortest_plan():
    world = Grid(4)
    agent = explored(world)
    plan = agent.plan(world.goal)
    assert (len(plan.actions), set(plan.sources), plan.confidence, plan.method) == (6, {"RECALLED"}, 1, "exact")
    step = agent.step(world.goal)
    assert (step.action, step.surprise, sum(world.at)) == (plan.actions[0], 0, 1)
    assert agent.run(world.goal, budget=4).verdict == "BUDGET"
    assert agent.run(world.goal, budget=1).reached


def test_exploring_wastes_few_steps_and_maps_the_world_first():
    result = WorldModelAgent(None, "test", Grid(8)).explore(10_000)
    assert result.complete
    assert result.steps < 1.2 * 8 * 8 * 4
    assert explored(Grid(5, 50), budget=350).understand().states == 25


def test_unreachable_needs_every_action_tried_everywhere():
    world = Grid(4, walls=[(2, 3), (3, 2)])
    agent = explored(world, budget=30)
    assert agent.plan(world.goal).verdict == "INCOMPLETE"
    assert agent.explore(500).complete
    assert agent.plan(world.goal).verdict == agent.run(world.goal).verdict == "UNREACHABLE"


@given(st.integers(0, 10_000), st.integers(0, 60))
def test_verdicts_agree_with_the_truth_in_random_machines(seed, budget):
    chance, names = random.Random(seed), "abcdefg"
    moves = {one: {str(n): chance.choice(names) for n in chance.sample(range(5), chance.randrange(4))} for one in names}
    world = Episodic(moves)
    agent = WorldModelAgent(None, "test", world)
    complete = agent.explore(budget).complete
    world.reset()
    reachable = {"a"}
    for _ in names:
        reachable |= {target for one in reachable for target in moves[one].values()}
    for one in names:
        verdict = agent.plan({"at": one}).verdict
        if one in reachable:
            assert verdict == "OK" if complete else verdict != "UNREACHABLE"
        elif complete and moves["a"]:
            assert verdict == "UNREACHABLE"


def test_slips_never_make_a_goal_unreachable():
    for seed in range(40):
        world = Grid(3, slip=0.2, walls=[(1, 1), (0, 1), (0, 2), (1, 2)], seed=seed)
        agent = WorldModelAgent(None, "test", world)
        for _ in range(8):
            agent.explore(5)
            assert agent.plan(world.goal).verdict != "UNREACHABLE"


def test_a_first_try_that_slipped_is_tried_again():
    agent = explored(world := Episodic({"a": {"go": ["a", "a", "b"]}, "b": {"back": "a"}}))
    world.reset()
    assert agent.run({"at": "b"}).reached
    assert agent.understand().stochastic
    assert agent.plan({"at": "c"}).verdict == "INCOMPLETE"


def test_a_run_does_not_keep_counting_on_a_slip():
    world = Machine({"a": {"left": ["b", "c"], "right": "b"}, "b": {"left": "a", "right": "a"}, "c": {"right": "a"}})
    agent = WorldModelAgent(None, "test", world)
    for action in ("left", "left", "left", "right"):
        agent.act(action)
    assert agent.run({"at": "b"}, budget=10).reached


def test_tries_raises_the_bar_for_a_proof():
    moves = {"a": {"on": "b"}, "b": {"on": "a", "pull": ["b", "b", "c"]}, "c": {"back": "a"}}
    assert explored(Machine(moves), tries=6).plan({"at": "c"}).verdict == "OK"


def test_a_longer_way_beats_a_risk_of_ending_the_episode():
    moves = {"a": {"jump": ["z", "z", "pit", "z"], "walk": "b"}, "b": {"walk": "c"}, "c": {"walk": "z"}}
    agent = explored(Episodic(moves, ends=("pit", "z")))
    assert agent.plan({"at": "z"}).actions == ("walk",) * 3
    assert agent.run({"at": "z"}).reached


def test_no_plan_passes_through_the_end_of_an_episode():
    agent = explored(Episodic({"a": {"left": "b", "right": "c"}, "c": {"left": "a"}}, ends=("b",)))
    assert agent.plan({"at": "c"}, [{"at": "b"}]).verdict == "UNREACHABLE"
    assert agent.plan({"at": "b"}, [{"at": "c"}]).actions == ("right", "left", "left")


def test_without_a_reset_the_end_of_an_episode_stops_the_agent():
    world = Machine({"a": {"go": ["b", "pit"]}, "b": {"go": "pit"}}, ends=("pit",))
    agent = WorldModelAgent(None, "test", world)
    result = agent.explore(50)
    assert (result.steps, result.complete, result.done) == (2, False, True)
    world.at = "a"
    assert agent.run({"at": "b"}).verdict == "DONE"


def test_an_environment_that_restarts_by_itself_is_learned_as_it_is():
    class Restarting(Machine):
        def step(self, action):
            answer = super().step(action)
            self.at = "a" if answer[2] else self.at
            return answer

    agent = explored(world := Restarting({"a": {"go": "b"}, "b": {"go": "z", "back": "a"}}, ends=("z",)))
    world.at = "a"
    assert agent.run({"at": "z"}).reached


def test_a_new_wall_is_learned_after_a_few_bumps():
    world = Grid(5)
    agent = explored(world)
    for _ in range(30):
        assert agent.run(world.goal).reached
        world.restart()
    world.walls = {(0, 2)}
    run = agent.run(world.goal)
    assert run.reached
    assert 1 <= run.surprise_total <= 3


def test_a_new_action_withdraws_old_proofs():
    world = Machine({"a": {"on": "b"}, "b": {"on": "a"}, "c": {"on": "a"}})
    agent = explored(world)
    world.at = "a"
    assert agent.plan({"at": "c"}).verdict == "UNREACHABLE"
    world.moves["a"]["new"], world.moves["b"]["new"] = "a", "c"
    agent.act("new")
    assert agent.plan({"at": "c"}).verdict == "INCOMPLETE"
    agent.explore(100)
    assert agent.run({"at": "c"}).reached


@pytest.mark.parametrize("drive", ["run", "step"])
def test_subgoals_are_met_in_order_even_if_the_goal_holds_at_first(drive):
    world = Grid(3)
    agent, home, subgoals = explored(world), {"x": "0", "y": "0"}, [{"x": "2", "y": "0"}, {"x": "0", "y": "2"}]
    assert len(agent.plan(home, subgoals).actions) == 8
    steps = (
        agent.run(home, subgoals=subgoals).steps if drive == "run" else [agent.step(home, subgoals) for _ in range(8)]
    )
    assert [steps[index].state for index in (1, 5, 7)] == [*subgoals, home]
    assert not agent.step(home, subgoals).executed


def test_a_subgoal_is_met_where_the_goal_stays_within_reach():
    agent = explored(Episodic({"a": {"near": "b1", "on": "c"}, "c": {"on": "b2"}, "b2": {"on": "z"}}))
    assert agent.plan({"at": "z"}, [{"at": "b1"}], {"at": "a"}).verdict == "UNREACHABLE"
    world = KeyAndDoor(5)
    assert explored(world).run(world.goal, subgoals=[{"key": "held"}, {"door": "open"}]).reached


@pytest.mark.parametrize(("actions", "method"), [(4, "beam"), (30, "cem")])
def test_both_searches_reach_a_goal_far_beyond_what_was_seen(actions, method):
    world = Grid(20, actions)
    agent = sampled(world, 12 * actions)
    plan = agent.plan(world.goal)
    assert (plan.method, "PREDICTED" in plan.sources, plan.confidence < 1) == (method, True, True)
    assert agent.run(world.goal, 80).reached


def test_a_search_cut_short_is_incomplete():
    for limit in ({"horizon": 3}, {"max_guesses": 10}):
        assert sampled(world := Grid(40), 40, **limit).plan(world.goal).verdict == "INCOMPLETE"


def test_wrong_guesses_are_corrected_on_the_way():
    for seed in range(5):
        world = Grid(6, walls=[(2, 0), (2, 1), (2, 2), (2, 3), (4, 5), (4, 4), (4, 3)], seed=seed)
        run = sampled(world, 40).run(world.goal, 120)
        assert run.reached
        assert run.surprise_total > 0


def test_one_seed_gives_one_plan_in_every_process():
    code = """
from benchmarks.grids import Grid, KeyAndDoor
from tests.planning import explored, sampled
class Unordered(Grid):
    def actions(self): return set(self.names)
for world in Unordered(7), Unordered(7, 13), Unordered(5, 13, slip=0.2), KeyAndDoor(5):
    print(sampled(world, 100, seed=3).plan(world.goal), explored(world, 200).plan(world.goal))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": hashing})
        for hashing in ("1", "2")
    ]
    assert runs[0] == runs[1]
    assert b"'cem'" in runs[0]
    assert b"'beam'" in runs[0]


def test_actions_need_not_be_text():
    agent = explored(world := Machine({"a": {0: "a", ("hop", 2): "b"}, "b": {0: "a"}}))
    world.at = "a"
    assert agent.plan({"at": "b"}).actions == (("hop", 2),)
    assert agent.run({"at": "b"}).reached


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("observe", [1], "flat dict of strings, not list"),
        ("observe", {"x": 1}, "'x' maps str to int"),
        ("observe", {"x": "1" * 4_001}, "'x' is over the limit of 4,000"),
        ("observe", {str(n): "" for n in range(1_001)}, "1,001 slots"),
        ("observe", {str(n): "é" * 4_000 for n in range(6)}, "limit is 120,000"),
        ("actions", "up", "list of actions, not str"),
        ("actions", range(10**12), "more than 5,000"),
        ("step", ({}, 0, False, False, {}), "four things"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_adapter_is_refused_with_the_cause(method, answer, message):
    world = Grid(3)
    setattr(world, method, lambda *_: answer)
    with pytest.raises(PlanningError, match=message):
        explored(world)


def test_bad_arguments_are_refused_with_the_cause(monkeypatch):
    agent = WorldModelAgent(None, "test", world := Grid(3))
    monkeypatch.setattr(experience, "MAX_STATES", 4)
    for call, message in [
        (lambda: agent.plan({}), "a goal must be"),
        (lambda: agent.plan(world.goal, world.goal), "list of goals"),
        (lambda: agent.run(world.goal, budget=-1), "budget must be"),
        (lambda: agent.explore(100), "scope is full"),
        (lambda: WorldModelAgent("file.db", "test", world), "must be a Recorder"),
        (lambda: WorldModelAgent(None, "", world), "scope must be"),
        (lambda: WorldModelAgent(None, "test", object()), "no `observe`"),
        (lambda: WorldModelAgent(None, "test", world, "neural"), "learner must be"),
    ]:
        with pytest.raises(PlanningError, match=message):
            call()
