"""What the tests of the backends share: simulated agents that record, and the commands that train and show them."""

import json
import random

from tests.harness import invoke
from tests.simulation import simulate

AFFECT = ["valence", "arousal", "confidence", "openness", "fatigue"]


def work(rec, rates, calls):
    rng = random.Random(f"{rec.name}{calls}")
    for row in simulate(rng, rng.choices(list(rates.items()), k=calls), 2):
        rec.record(*row[:5])
    assert rec.flush()
    return rec


def moods(rec, calls):
    """`cheer` adds 0.2 to valence and `scold` takes it away. Otherwise they are the same."""
    rng = random.Random(calls)
    for action, change in rng.choices([("cheer", 0.2), ("scold", -0.2)], k=calls):
        before = {name: rng.uniform(0.2, 0.8) for name in AFFECT}
        after = before | {"valence": before["valence"] + change, "success": 1, "depth": 1, "tools": 1, "novelty": 1}
        rec.record(rec.observe(before), action, rec.observe(after))
    assert rec.flush()
    return rec


def train(rec):
    assert rec.flush()
    invoke("wm", "train", rec.name, "--project", rec.project)
    assert rec.refresh()
    return rec


def status(agent="bot"):
    return next(row for row in json.loads(invoke("wm", "status", "--json")) if row["agent_id"] == agent)


def configure(tmp_path, text):
    (tmp_path / "nightschool.toml").write_text(text)
    invoke("config", "apply", tmp_path / "nightschool.toml")
