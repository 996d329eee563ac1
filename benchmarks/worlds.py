"""What a proposal costs in memory and in the store, and how soon a file past a limit is refused."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Figure, take_turns
from nightschool import Recorder
from nightschool.home import Home
from nightschool.models.store import connect
from nightschool.worlds import Constraint, Entity, Transition, WorldError, WorldModel, load_world_from_yaml
from nightschool.worlds.files import MAX_BYTES, MAX_VALUES

_RULES = ("days_since_delivery <= 7", "refundable == true", "refund_status == none")
_ORDER = {"days_since_delivery": 5, "refundable": True, "refund_status": "none"}


def in_memory(home: Home) -> Iterator[Figure]:
    """Proposing a transition in memory.

    The best of alternating turns.
    """
    small, large = take_turns(*(partial(_proposals, _world(count), 100) for count in (10, 10_000)), turns=301)
    yield Figure("In-memory proposal, 3 rules, allowed (µs)", small * 1e6, "", at_most=15)
    detail = f"{large * 1e6:.1f} µs and {small * 1e6:.1f} µs"
    yield Figure("The same, 10,000 transitions declared over 10", large / small, detail, at_most=1.1)
    coded, denied = take_turns(
        partial(_proposals, _world(10, in_python=True), 100),
        partial(_proposals, _world(10, days_since_delivery=30), 100, "DENY"),
        turns=301,
    )
    yield Figure("In-memory proposal, 1 Python predicate, allowed (µs)", coded * 1e6, "", at_most=15)
    yield Figure("In-memory proposal, 3 rules, denied (µs)", denied * 1e6, "", at_most=15)


def stored(home: Home) -> Iterator[Figure]:
    """Proposing a stored transition, beside one bare write.

    The best of alternating turns on one connection.
    """
    with connect(home) as store, Recorder("bench") as rec:
        store.execute("CREATE TABLE bare (id integer PRIMARY KEY, n bigint); INSERT INTO bare VALUES (1, 0)")
        world = _world(10, store=rec)
        for status, days in (("ALLOW", 5), ("DENY", 30)):
            world.update_attributes("order", {"days_since_delivery": days})
            own, bare = take_turns(partial(_proposals, world, 10, status), partial(_bare_updates, rec, 10), turns=301)
            detail = f"{own * 1e6:,.0f} µs and {bare * 1e6:,.0f} µs"
            yield Figure(f"Stored proposal, {status}, over one committed UPDATE", own / bare, detail, at_most=5)


def limits(home: Home) -> Iterator[Figure]:
    """Refusing a world file that is past a limit.

    Each file passes its limit at its very end, which is the slowest case.
    """
    filler = "- a\n" * (MAX_VALUES - 100)
    files = {
        "size": "#" * (MAX_BYTES + 1),
        "depth": filler + "- " + "[" * 100_000,
        "alias": "- &a [x, x, x]\n" + filler + "- *a\n" * 2_000,
    }
    with tempfile.TemporaryDirectory() as folder:
        for limit, text in files.items():
            (path := Path(folder, "world.yaml")).write_text(text)
            seconds = min(_refusal(path) for _ in range(3))
            yield Figure(f"Refusing a file past the {limit} limit (s)", seconds, "", at_most=1)


def _world(transitions: int, in_python: bool = False, store: Recorder | None = None, **order: object) -> WorldModel:
    """Every transition has its guards. The one that is proposed returns to its state, so it can be repeated."""
    tests = [{"predicate": lambda entity: entity.attributes["days_since_delivery"] <= 7}]
    tests = tests if in_python else [{"rule": rule} for rule in _RULES]
    return WorldModel(
        entities=[Entity(id="order", type="Order", state="S0", attributes=_ORDER | order)],
        transitions=[
            Transition(name=f"T{n}", entity_type="Order", from_state=f"S{n}", to_state=f"S{n}")
            for n in range(transitions)
        ],
        constraints=[
            Constraint(name=f"G{n}.{index}", applies_to=f"T{n}", **test)
            for n in range(transitions)
            for index, test in enumerate(tests)
        ],
        store=store,
    )


def _proposals(world: WorldModel, count: int, status: str = "ALLOW") -> float:
    started = time.perf_counter()
    for _ in range(count):
        verdict = world.propose(entity_id="order", transition="T0", requested_by="bench")
    seconds = time.perf_counter() - started
    assert verdict.status == status
    return seconds / count


def _bare_updates(rec: Recorder, count: int) -> float:
    """On the connection that the proposals have just used, with none of the recorder's code around it."""
    with rec._link.round_trips.lent() as connection:
        started = time.perf_counter()
        for _ in range(count):
            connection.execute("UPDATE bare SET n = n + %s WHERE id = %s", (1, 1))
    return (time.perf_counter() - started) / count


def _refusal(path: Path) -> float:
    started = time.perf_counter()
    try:
        load_world_from_yaml(path)
    except WorldError as error:
        if "limit" not in str(error):
            raise
        return time.perf_counter() - started
    raise AssertionError("the file was accepted")


BENCHMARKS = {"propose": in_memory, "propose-stored": stored, "world-limits": limits}
