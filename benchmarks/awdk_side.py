"""The peer's half of each benchmark. It runs in awdk's environment, with JSON on standard input and output."""

import json
import sys
import time
from functools import partial
from typing import Any

from adk.worldmodel import BuiltinWorldModel
from timing import microseconds_each

Rows = list[list[Any]]


def _trained(rows: Rows, name: str = "bench") -> Any:
    model = BuiltinWorldModel(name)
    for row in rows:
        model.record(*row[:4])
    model.bootstrap()
    return model


def record(rows: Rows, timed: int) -> float:
    return microseconds_each(_trained(rows).record, [row[:4] for row in rows[:timed]])


def advise(rows: Rows, candidates: list[str]) -> float:
    return microseconds_each(_trained(rows).advise, [(row[0], candidates) for row in rows[:1_000]])


def advise_from_table(rows: Rows, candidates: list[str]) -> float:
    from adk.world import AwmWorldModelBackend

    model = AwmWorldModelBackend("bench")
    model.load()
    # Filling would take many minutes, since each record syncs and scans the table to predict. Advice needs neither.
    model._store._db.execute("PRAGMA synchronous = off")
    model._store.observe_transition = partial(model._store.observe_transition, predicted={})
    for row in rows:
        model.record(*row[:4])
    assert model.advise(rows[0][0], candidates)["n"] == len(rows)
    return microseconds_each(model.advise, [(row[0], candidates) for row in rows[:: len(rows) // 20]], rounds=3)


def refit(rows: Rows, agents: int) -> float:
    model = _trained(rows)
    model.save()
    started = time.perf_counter()
    for _ in range(agents):
        model = BuiltinWorldModel("bench")
        model.load()
        assert len(model._transitions) == len(rows)
        model._fit()
        model.save()
    return time.perf_counter() - started


def predict(splits: list[tuple[Rows, Rows]]) -> list[Rows]:
    models = [(_trained(train), test) for train, test in splits]
    return [[model.predict(row[0], row[1]) for row in test] for model, test in models]


print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
