"""What a planner keeps in the store, and planning in guarded worlds."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.grids import Grid
from nightschool import Recorder
from nightschool.planning import GuardedWorld, WorldModelAgent
from nightschool.worlds import Constraint, Entity, Transition, WorldModel, load_world_from_yaml
from tests.harness import ROOT, count, run_agent
from tests.planning import Machine, explored

EXPLORE_AND_DIE = """
    from benchmarks.grids import Grid
    from nightschool.planning import WorldModelAgent
    print(WorldModelAgent(Recorder("first"), "maze", Grid(4)).explore(500).steps, flush=True)
    os._exit(0)
"""


def test_a_new_process_knows_what_a_killed_one_learned(store):
    steps = int(run_agent(EXPLORE_AND_DIE, cwd=ROOT).stdout)
    agent = WorldModelAgent(Recorder("second"), "maze", world := Grid(4), "factored")
    assert (agent.understand().transitions, agent.understand().degraded) == (steps, [])
    report = agent.learner_training
    assert (report["transitions"], report["fed"], report["distinct"]) == (steps, steps, 64)
    assert report["reports"]["factored"]["right"] == {"x": ["x"]}
    assert agent.plan(world.goal) == explored(Grid(4)).plan(world.goal)
    assert agent.plan({"x": "9"}).verdict == "UNREACHABLE"
    assert count(store, "planning_transitions") == 64
    for recorder, scope in (Recorder("second"), "other"), (Recorder("second", project="other"), "maze"):
        assert WorldModelAgent(recorder, scope, world).plan(world.goal).verdict == "NO_MODEL"


def test_agents_that_share_a_scope_count_each_step_once(home):
    recorder = Recorder("fleet")
    watcher = WorldModelAgent(recorder, "test", Grid(4))
    with ThreadPoolExecutor() as pool:
        worlds = [Grid(4, slip=0.2, seed=seed) for seed in range(4)]
        agents = [WorldModelAgent(recorder, "test", world) for world in worlds]
        steps = sum(pool.map(lambda agent: agent.explore(300).steps, agents))
    assert watcher.reload()
    assert (watcher.understand().transitions, watcher.understand().stochastic) == (steps, True)


def test_with_the_store_away_an_agent_learns_alone_and_loses_nothing(new_database, monkeypatch):
    steps = int(run_agent(EXPLORE_AND_DIE, cwd=ROOT).stdout)
    agent = WorldModelAgent(recorder := Recorder("second"), "alone", world := Grid(4))
    assert "was not read in full" in agent.understand().degraded[0]
    assert agent.plan({"x": "9"}).verdict == "NO_MODEL"
    agent.explore(500)
    assert not agent.reload()
    assert agent.plan(world.goal).verdict == "OK"
    recorder.close(0.1)
    monkeypatch.setenv("NIGHTSCHOOL_DATABASE_URL", new_database())
    assert WorldModelAgent(Recorder("third"), "maze", world).understand().transitions == steps


def test_changes_in_the_world_carry_over(home):
    recorder, moves = Recorder("agent"), {"a": {"on": "b"}, "b": {"on": "a"}}
    explored(Machine(moves), store=recorder)
    moves["a"]["new"], moves["b"]["new"] = "a", "c"
    WorldModelAgent(recorder, "test", Machine(moves)).act("new")
    assert WorldModelAgent(recorder, "test", Machine(moves)).plan({"at": "c"}).verdict == "INCOMPLETE"

    moves["a"]["on"] = "a"
    agent = WorldModelAgent(recorder, "test", Machine(moves))
    assert [agent.act("on").surprise for _ in range(4)] == [1, 1, 1, 0]
    assert WorldModelAgent(recorder, "test", Machine(moves)).predict("on").delta == {}


def test_a_lost_state_makes_no_proof(store):
    recorder, moves = Recorder("agent"), {"a": {"on": "b", "stay": "a"}, "b": {"on": "a"}}
    explored(Machine(moves), store=recorder)
    assert recorder.flush()
    store.execute("DELETE FROM nightschool.planning_states WHERE slots ->> 'at' = 'b'")
    assert WorldModelAgent(recorder, "test", Machine(moves)).plan({"at": "b"}).verdict == "INCOMPLETE"


@pytest.mark.parametrize(
    ("slot", "secrets"),
    [
        ("to", ["ana@example.com", "bo@example.com", "4111 1111 1111 1111"]),
        ("password", ["hunter2", "hunter3", "hunter4"]),
        ("cy@example.com", ["ACME-1", "nul\x00", "half\ud800"]),
    ],
    ids=["by value", "by slot", "scrubbed or unstorable"],
)
def test_secrets_are_not_stored_and_states_stay_distinct(store, slot, secrets):
    def new_agent():
        moves = {
            one: {"mail di@example.com": other} for one, other in zip(secrets, secrets[1:] + secrets[:1], strict=True)
        }
        recorder = Recorder("agent", scrub=lambda text: text.replace("ACME", "<client>"))
        return WorldModelAgent(recorder, "test", Machine(moves, secrets[0], slot=slot))

    new_agent().explore(50)
    agent = new_agent()
    assert agent.understand().states == 3
    assert agent.plan({slot: secrets[2]}).sources == ("RECALLED", "RECALLED")
    assert agent.run({slot: secrets[2]}).steps[-1].state == {slot: secrets[2]}
    rows = store.execute("SELECT states::text || transitions FROM nightschool.planning_experience('default', 'test')")
    kept = rows.fetchone()[0]
    assert not [word for word in ("example.com", "4111 1111", "hunter", "ACME") if word in kept]


def shop(store=None):
    moves = [("Rush", "New", "Sent"), ("Force", "New", "Sent"), ("Save", "New", "New"), ("Buy", "New", "Sent")]
    sets = {"Save": {"coins": "coins + 2"}}
    return WorldModel(
        entities=[Entity(id="order", type="Order", state="New", attributes={"coins": 0, "open": True})],
        transitions=[
            Transition(name=name, entity_type="Order", from_state=old, to_state=new, sets=sets.get(name, {}))
            for name, old, new in moves
        ],
        constraints=[
            Constraint(name="Never", applies_to="Force", predicate=lambda order: False),
            Constraint(name="Ask", applies_to="Rush", predicate=lambda order: False, on_violation="ESCALATE"),
            Constraint(name="Afford", applies_to="Buy", rule="coins >= 4 and open == true"),
            Constraint(name="Purse", applies_to="Save", rule="coins < 9"),
        ],
        store=store,
    )


def test_planning_in_a_stored_world_commits_and_audits_nothing(store):
    world = shop(recorder := Recorder("agent"))
    agent, audited = WorldModelAgent(recorder, "shop", world), count(store, "verdicts")
    assert agent.explore(10).steps == 0
    assert agent.plan({"order": "Sent"}).actions == ("Save", "Save", "Buy")
    assert agent.predict("Save").delta == {"order.coins": "2"}
    assert (count(store, "verdicts"), world.pending(), world.entities["order"].attributes["coins"]) == (
        audited,
        [],
        0,
    )
    assert agent.run({"order": "Sent"}).reached
    assert (count(store, "verdicts"), world.entities["order"].state) == (audited + 3, "Sent")


def test_a_guard_that_closes_ends_the_plan():
    agent = WorldModelAgent(None, "shop", world := shop())
    assert agent.step({"order": "Sent"}).info["verdict"].status == "ALLOW"
    world.update_attributes("order", {"open": False})
    step = agent.step({"order": "Sent"})
    assert (step.executed, step.plan.verdict) == (False, "UNREACHABLE")
    assert "no slot 'state'" in agent.plan({"state": "Sent"}).note


def test_a_world_of_many_entities_with_parameters():
    facts = {"returned": 0, "quantity": 4}
    orders = [Entity(id=f"o{n}", type="Order", state="Paid", attributes=facts) for n in range(12)]
    world = load_world_from_yaml(ROOT / "examples/worlds/orders.yaml", entities=orders)
    adapter = GuardedWorld(world, params={"ReturnItems": {"quantity": 2}})
    agent = WorldModelAgent(None, "orders", adapter, max_guesses=4_000)
    assert agent.plan({"o3.returned": 4}).actions == ("Ship o3", "Deliver o3", "ReturnItems o3", "ReturnItems o3")
    assert len(agent.plan({order.id: "Delivered" for order in orders[:8]}).actions) == 16
    assert agent.plan({"o3.returned": 6}).verdict == "INCOMPLETE"
    assert WorldModelAgent(None, "o3", GuardedWorld(world, ["o3"])).plan({"o3": "Refunded"}).verdict == "UNREACHABLE"
