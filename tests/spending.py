"""What the tests of budgets share."""

import json
import uuid
from datetime import datetime
from decimal import Decimal

from psycopg.types.json import Jsonb

from nightschool.models import settings
from tests.harness import invoke


def configure(store, tmp_path, toml):
    (file := tmp_path / "nightschool.toml").write_text(f"[budget]\n{toml}")
    return settings.apply(store, file)


def pay(rec, task, usd, *, hold=None, **options):
    with rec.task(task, **options) as attempt, attempt.spend(usd if hold is None else hold) as call:
        call.settle(usd)


def charges(store):
    """The status and amount of each entry that stands, oldest call first."""
    return [tuple(row) for row in store.execute("SELECT status, usd FROM nightschool.spend ORDER BY call")]


def counter(store, level):
    """Spent and held, over all of a level's scopes."""
    query = """SELECT sum(spent) AS spent, sum(held) AS held FROM nightschool.budget_counters
               WHERE level = %s AND (level <> 'project' OR period = '')"""
    return tuple(store.execute(query, (level,)).fetchone())


def paused(store):
    query = "SELECT level, name FROM nightschool.budget_counters WHERE paused_at IS NOT NULL ORDER BY 1, 2"
    return [tuple(row) for row in store.execute(query)]


def alerts(store):
    return [tuple(row) for row in store.execute("SELECT event, subject FROM nightschool.alerts ORDER BY at, subject")]


def budget(*arguments):
    return json.loads(invoke("budget", *arguments, "--json"))


def reserve_at(store, at, usd, *, call=None, task=None):
    """Reserve as if the store's clock said `at`, and return the refusal if there is one."""
    query = "SELECT nightschool.reserve('default', %s, %s, 'bot', NULL, %s, '[]', false, 1000, %s) AS answer"
    values = call or uuid.uuid4(), task or uuid.uuid4().hex, Decimal(usd), datetime.fromisoformat(at)
    return store.execute(query, values).fetchone().answer.get("refusal")


def deliver(store, events, project="default"):
    """Hand the store spend events, as the spool would."""
    usual = {"revision": 1, "task": "t", "agent": "bot", "status": "settled"}
    whole = [{"call": uuid.uuid4().hex} | usual | event for event in events]
    store.execute("SELECT nightschool.ingest_spend(%s, %s)", (project, Jsonb(whole)))


def microseconds(at):
    return round(datetime.fromisoformat(at).timestamp() * 1e6)
