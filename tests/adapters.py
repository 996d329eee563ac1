"""What the tests of the adapters share."""

from decimal import Decimal

# 600 fresh and 400 cached tokens in and 100 out, at gpt-4o's list price.
CALL_USD = Decimal("0.003")
PRIVATE = "violet-anchor"


def lookup(order: int) -> str:
    return f"Error: order {order} {PRIVATE} only looks like a failure"


def search(query: str) -> str:
    return PRIVATE


class Stored:
    """What the store holds, once the recorder has flushed."""

    def __init__(self, rec, store):
        self._rec, self._store = rec, store

    def rows(self, columns, table, order="1"):
        assert self._rec.flush()
        return [
            tuple(row) for row in self._store.execute(f"SELECT {columns} FROM nightschool.{table} ORDER BY {order}")
        ]

    def calls(self):
        return self.rows("action, ok", "transitions", "1, 2")

    def failures(self):
        return self.rows("tool, error_type, message", "failures")

    def attempts(self):
        return self.rows("task, attempt, success", "attempts", "1, 2")

    def spend(self):
        """Each call's status and amount, and whether it had reserved."""
        return self.rows("status, usd, reserved IS NOT NULL AS held", "spend", "call")

    def held(self):
        return self.rows("coalesce(sum(held), 0) AS held", "budget_counters")[0][0]

    def text(self):
        tables = "transitions", "failures", "turns", "outcomes", "ledger"
        return str([self.rows("t::text AS whole", f"{table} t") for table in tables])
