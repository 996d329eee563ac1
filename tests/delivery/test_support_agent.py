"""examples/support_agent, run as its README says, and then its store read back."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

import psutil

from nightschool.deployments.store import opened
from nightschool.home import Home
from tests.harness import ROOT, count

DAYS = range(100, 160), range(200, 260)
# 1,000 tokens in and 100 out, at the list prices of gpt-4o-mini and gpt-4o.
CALL_USD = {"small": Decimal("0.00021"), "large": Decimal("0.0035")}


def test_turns_on_three_servers_are_one_attempt_and_late_feedback_changes_the_routing(tmp_path, bare_home):
    kept = Home(tmp_path / "kept")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)  # Under root, Postgres runs as another user.
        command = [sys.executable, ROOT / "examples/support_agent/run.py", "--keep", kept.root]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": scratch})
        assert done.returncode == 0, done.stdout + done.stderr
        assert list(Path(scratch).iterdir()) == []
    assert [one for one in psutil.process_iter(["cmdline"]) if str(kept.root) in str(one.info["cmdline"])] == []
    assert not bare_home.root.exists()

    with opened(kept) as store:

        def rows(query):
            return Counter(map(tuple, store.execute(query)))

        routed = {int(task[7:]): agent for task, agent in rows("SELECT task, agent FROM nightschool.attempts")}
        assert sorted(routed) == [*DAYS[0], *DAYS[1]]
        attempts, calls, charges, satisfied = Counter(), Counter(), Counter(), set()
        for order, agent in routed.items():
            ticket, expired = f"ticket-{order}", bool(order % 3)
            voucher = expired and agent == "large"
            satisfied |= {order} if voucher or not expired else set()
            attempts[ticket, 1, 3, order in satisfied] += 1
            calls.update([(ticket, agent, "lookup_order", True), (ticket, agent, "refund", not expired)])
            calls[ticket, agent, "refund", True] += voucher
            charges[ticket, agent, "settled", CALL_USD[agent]] += 5 + voucher

        assert rows("SELECT task, attempt, turns, success FROM nightschool.attempts") == attempts
        assert rows("SELECT task, agent, action, ok FROM nightschool.transitions") == calls
        assert rows("SELECT task, agent, status, usd FROM nightschool.spend") == charges
        assert [count(store, table) for table in ("turns", "outcomes", "failures", "set_aside")] == [360, 240, 80, 0]
        assert count(store, "recorders", "dropped <> '{}'") == 0

    assert [sum(routed[order] == "large" for order in day) for day in DAYS] == [31, 59]
    assert [len(satisfied.intersection(day)) for day in DAYS] == [43, 60]
    for line in ("Day 1: 43 of 60", "the card for order <*> has expired", "Day 2: 60 of 60"):
        assert line in done.stdout
