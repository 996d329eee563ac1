"""Worlds in memory, and the examples."""

import asyncio
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.worlds import Constraint, Entity, Transition, VerdictOutcome, WorldError, WorldModel
from tests.harness import ROOT, run_agent

EXAMPLES = {
    "audience_overlap": "ALLOW DENY ALLOW",
    "belief": "DENY ALLOW ALLOW",
    "budget_exhaustion": "ALLOW ALLOW DENY",
    "cancellation": "ALLOW DENY DENY",
    "creative_approval": "DENY ESCALATE ALLOW ALLOW",
    "partial_return": "ALLOW DENY ALLOW",
    "recovery": "DENY ALLOW",
    "refund": "ALLOW DENY ESCALATE ALLOW",
    "refund_yaml": "ALLOW ALLOW DENY",
}


def move(name, start="A", end="B", kind="T", **more):
    return Transition(name=name, entity_type=kind, from_state=start, to_state=end, **more)


def guard(name, test, on="DENY", applies_to="Go"):
    how = {"rule": test} if isinstance(test, str) else {"predicate": test}
    return Constraint(name=name, applies_to=applies_to, on_violation=on, **how)


def world_of(*constraints, transitions=None, **facts):
    entities = [Entity(id=name, type="T", state="A", attributes={"n": 5, "log": [], **facts}) for name in ("e", "f")]
    return WorldModel(entities=entities, transitions=transitions or [move("Go")], constraints=constraints)


def go(world, **options):
    return world.propose(**{"entity_id": "e", "transition": "Go", **options})


@pytest.mark.parametrize("path", sorted((ROOT / "examples/worlds").glob("*.py")), ids=lambda path: path.stem)
def test_the_examples(path, capsys):
    runpy.run_path(str(path))
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == EXAMPLES[path.stem].split()


def test_the_recorder_does_not_load_worlds_and_worlds_load_no_server_library():
    run_agent("""
        assert not {"nightschool.worlds", "pydantic"} & set(sys.modules)
        import nightschool.worlds
        assert not {"psycopg", "yaml", "prefect", "sqlalchemy", "numpy"} & set(sys.modules)
    """)


def test_an_allowed_proposal_commits_and_says_so():
    world = world_of(guard("Small", "n < 9"), guard("Watched", "n < 9", "ESCALATE"))
    verdict = go(world, requested_by="ana")
    assert (verdict.status, verdict.approved_action, verdict.rejected_action) == ("ALLOW", "Go", None)
    assert verdict.guards_passed == ["Small", "Watched"]
    committed = verdict.committed_state
    assert (committed.previous_state, committed.current_state, world.entities["e"].state) == ("A", "B", "B")
    assert abs((datetime.now(UTC) - datetime.fromisoformat(committed.committed_at)).total_seconds()) < 60
    assert VerdictOutcome.model_validate_json(verdict.model_dump_json()) == world.verdict(verdict.audit_ref)


@pytest.mark.parametrize(
    ("deny", "escalate", "status"), [(False, False, "DENY"), (False, True, "DENY"), (True, False, "ESCALATE")]
)
def test_a_failed_deny_guard_outranks_escalation(deny, escalate, status):
    world = world_of(guard("E", lambda _: escalate, "ESCALATE"), guard("D", lambda _: deny))
    assert go(world).status == status
    assert len(world.pending()) == (status == "ESCALATE")


def test_a_guard_can_be_tried_alone():
    entity = world_of().entities["e"]
    assert guard("G", lambda one: one.attributes["n"] == 5).evaluate(entity).passed
    assert guard("G", "absent != 1").evaluate(entity).reason == "`absent` is missing"


def test_the_checks_before_the_guards():
    world = world_of(transitions=[move("Go", start="Z"), move("Other", kind="U"), move("Fine")])
    assert "not found" in go(world, entity_id="nobody").message
    for name, words in (("Nope", "not declared"), ("Other", "applies to U"), ("Go", "requires state Z")):
        verdict = go(world, transition=name)
        assert (verdict.status, verdict.alternatives) == ("DENY", ["Fine"])
        assert words in verdict.message


def test_alternatives_are_only_what_would_be_allowed():
    world = world_of(
        guard("G", "n > 9"),
        guard("H", "n > 9", applies_to="Denied"),
        guard("I", "n > 9", "ESCALATE", applies_to="Escalated"),
        transitions=[*map(move, ("Go", "Denied", "Escalated", "Open")), move("Broken", sets={"n": "absent + 1"})],
    )
    assert go(world).alternatives == ["Open"]


def test_a_predicate_that_raises_or_gives_no_answer_fails():
    def leaky(entity):
        raise RuntimeError("no reply from ana@example.com")

    world = world_of(
        guard("Raises", leaky), guard("Awaits", lambda _: asyncio.sleep(0)), guard("Fine", lambda e, n=1: n)
    )
    assert [result.reason for result in go(world).guard_result] == [
        "RuntimeError: no reply from <email>",
        "the predicate returned a coroutine, not an answer",
        None,
    ]


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: world_of(guard("G", "n > 1", applies_to="Typo")), "no transition 'Typo'"),
        (lambda: world_of(guard("G", "n > 1"), guard("G", "n > 2")), "duplicate name 'G'"),
        (lambda: WorldModel(entities=[Entity(id="e", type="T", state="A")] * 2, transitions=[]), "duplicate id"),
        (lambda: guard("G", "n > 1", "ALLOW"), "DENY or ESCALATE"),
        (lambda: guard("G", asyncio.sleep), "cannot be async"),
        (lambda: guard("G", None), "either a predicate or a rule"),
        (lambda: move("Go", sets={"customer.state": "Banned"}), "not an attribute"),
    ],
)
def test_wrong_declarations_are_refused(declare, words):
    with pytest.raises(ValueError, match=words):
        declare()


def test_a_transfer_sets_both_sides_at_once_and_never_mints_money():
    sets = {"n": "n - params.amount", "params.to.n": "params.to.n + params.amount", "before": "self.n"}
    world = world_of(transitions=[move("Go", end="A", sets=sets)])
    assert go(world, params={"to": "e", "amount": 2}).status == "DENY"
    assert go(world, params={"to": "f", "amount": 2}).status == "ALLOW"
    assert [world.entities[name].attributes["n"] for name in "ef"] == [3, 7]
    assert world.entities["e"].attributes["before"] == 5


def test_an_idempotency_key_commits_once_and_a_dry_run_does_not_use_it():
    world = world_of(transitions=[move("Go", end="A", sets={"n": "n + 1"})])
    assert go(world, idempotency_key="k", dry_run=True).committed_state is None
    assert go(world, idempotency_key="k") == asyncio.run(
        world.apropose(entity_id="e", transition="Go", idempotency_key="k")
    )
    assert world.entities["e"].attributes["n"] == 6
    with pytest.raises(WorldError, match="different proposal"):
        go(world, entity_id="f", idempotency_key="k")


def test_an_approval_checks_again_and_closes_the_item():
    world = world_of(guard("D", "n < 9"), guard("E", "n < 1", "ESCALATE"))
    item = go(world).audit_ref
    world.update_attributes("e", {"n": 10})
    assert world.approve(item, by="ana", reason="fine").status == "DENY"
    with pytest.raises(WorldError, match="not pending"):
        world.reject(item, by="ana", reason="no")


def test_threads_get_one_allow():
    world = world_of(guard("Slow", lambda _: time.sleep(0.01) or True))
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: go(world).status, range(8))) == ["ALLOW"] + ["DENY"] * 7


def _meddle(entity, proposal):
    for one in (entity, proposal.related("f")):
        one.state, one.attributes["n"] = "Meddled", -1
        one.attributes["log"].append("meddled")
    return proposal.params["amount"] != 2


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "entity_id": st.sampled_from(["e", "e", "f", "nobody"]),
                "transition": st.sampled_from(["Go", "Go", "Back", "Nope"]),
                "params": st.fixed_dictionaries(
                    {"amount": st.integers(-1, 6) | st.none(), "to": st.sampled_from(["e", "f", "f", "nobody"])}
                ),
                "dry_run": st.booleans(),
            }
        ),
        max_size=10,
    )
)
def test_a_verdict_other_than_allow_changes_nothing(proposals):
    sets = {"n": "n - params.amount", "params.to.n": "params.to.n + params.amount"}
    world = world_of(
        guard("Meddles", _meddle),
        guard("Covered", "params.amount <= n"),
        guard("Small", "params.amount < 4", "ESCALATE"),
        transitions=[move("Go", sets=sets), move("Back", "B", "A")],
    )
    for proposal in proposals:
        before = [entity.model_dump() for entity in world.entities.values()]
        verdict = world.propose(**proposal)
        changed = before != [entity.model_dump() for entity in world.entities.values()]
        assert changed == (verdict.status == "ALLOW" and not proposal["dry_run"])
        assert sum(entity.attributes["n"] for entity in world.entities.values()) == 10


def test_a_predicate_that_returns_a_pair_fails_and_a_denial_is_false():
    world = WorldModel(
        entities=[Entity(id="e", type="T", state="A")],
        transitions=[Transition(name="Go", entity_type="T", from_state="A", to_state="B")],
        constraints=[Constraint(name="G", applies_to="Go", predicate=lambda entity: (False, "late"))],
    )
    verdict = world.propose(entity_id="e", transition="Go")
    assert (verdict.status, bool(verdict)) == ("DENY", False)


@pytest.mark.parametrize("value", ["count+1", "count-1", "price*2"])
def test_arithmetic_without_spaces_is_refused_and_not_stored_as_text(value):
    with pytest.raises(ValueError, match="needs spaces"):
        Transition(name="Go", entity_type="T", from_state="A", to_state="B", sets={"count": value})
