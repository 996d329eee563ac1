"""Stored worlds under races, kills and locks."""

import subprocess

import pytest

from nightschool.models.store import connect
from nightschool.worlds import WorldUnavailable
from tests.harness import ROOT, agent_command, count, eventually, run_agent
from tests.worlds import refund, shop

# Each child connects and then waits for the others, so that all the proposals start together.
RACE = """
    import multiprocessing, psycopg
    {setup}
    context = multiprocessing.get_context("fork")
    barrier, statuses = context.Barrier({racers}), context.SimpleQueue()

    def race(n):
        world.entities.get("warm-up")
        barrier.wait()
        statuses.put({proposal}.status.value)

    children = [context.Process(target=race, args=(n,)) for n in range({racers})]
    for child in children:
        child.start()
    for child in children:
        child.join()
    print(*sorted(statuses.get() for child in children if child.exitcode == 0))
"""
SHOP = "from tests.worlds import refund, shop; world = shop()"
WAITING = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def race(racers, setup, proposal):
    return run_agent(RACE.format(racers=racers, setup=setup, proposal=proposal), cwd=ROOT).stdout.split()


def attribute(store, entity, name):
    return store.execute("SELECT attributes -> %s FROM nightschool.entities WHERE id = %s", (name, entity)).fetchone()[
        0
    ]


def test_sixteen_processes_get_one_refund(store):
    assert race(16, SHOP, "refund(world, timeout=60)") == ["ALLOW"] + ["DENY"] * 15
    assert (count(store, "verdicts"), count(store, "verdicts", "status = 'ALLOW'")) == (16, 1)
    assert attribute(store, "ana", "allowance") == 990


def test_ten_campaigns_never_overdraw_their_budget(store):
    setup = """from nightschool.worlds import Entity, load_world_from_yaml
    entities = [Entity(id=str(n), type="Campaign", state="Draft", attributes={"budget": "q3"}) for n in range(10)]
    entities.append(Entity(id="q3", type="Budget", state="Open", attributes={"remaining": 1000}))
    world = load_world_from_yaml("examples/worlds/marketing.yaml", entities=entities, store=Recorder("ads"))"""
    fund = 'world.propose(entity_id=str(n), transition="Fund", params={"amount": 300}, timeout=60)'
    assert race(10, setup, fund) == ["ALLOW"] * 3 + ["DENY"] * 7
    assert (attribute(store, "q3", "remaining"), count(store, "entities", "state = 'Funded'")) == (100, 3)


@pytest.mark.parametrize("server_notices", [False, True])
def test_a_process_killed_in_mid_commit_leaves_state_and_audit_in_agreement(home, store, server_notices):
    """The last table that the commit writes is locked, so the kill falls after the verdict and both updates."""
    world = shop()
    with connect(home) as blocker, blocker.transaction():
        program = f"{SHOP}; print(flush=True); input(); refund(world, timeout=60)"
        with subprocess.Popen(agent_command(program), cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
            agent.stdout.readline()
            blocker.execute("LOCK nightschool.entity_changes")
            agent.stdin.write(b"\n")
            agent.stdin.flush()
            eventually(lambda: store.execute(WAITING).fetchone()[0])
            agent.kill()
        assert (count(store, "verdicts"), count(store, "entities", "state = 'Refunded'")) == (0, 0)
        if server_notices:
            store.execute(WAITING.replace("count(*)", "pg_terminate_backend(pid, 5000)"))
    assert refund(world).status == ("ALLOW" if server_notices else "DENY")
    assert (count(store, "verdicts", "status = 'ALLOW'"), attribute(store, "ana", "allowance")) == (1, 990)


def test_a_proposal_that_ran_out_of_time_does_not_commit_later(home, store):
    world = shop()
    with connect(home) as blocker, blocker.transaction():
        blocker.execute("SELECT FROM nightschool.entities WHERE id = 'ana' FOR UPDATE")
        with pytest.raises(WorldUnavailable):
            refund(world, timeout=0.3)
        eventually(lambda: not store.execute(WAITING).fetchone()[0], 10)
    assert refund(world).status == "ALLOW"
    assert count(store, "verdicts") == 1
