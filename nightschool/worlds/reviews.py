"""Deciding a pending item from outside the program that proposed it: on the command line, or in a flow."""

from nightschool.formats.text import identifier
from nightschool.models.advice import Decision
from nightschool.models.store import Store
from nightschool.worlds.rulebook import Review
from nightschool.worlds.stored import Caller, Stored
from nightschool.worlds.verdicts import VerdictOutcome

_WAIT_SECONDS = 60.0


def decide(store: Store, project: str, audit_ref: str, approve: bool, decision: Decision) -> VerdictOutcome:
    """Judge the item by the rules that its world last published. A retry of the same flow run gets the same verdict."""
    review = Review.of(audit_ref.strip(), approve, decision.by, decision.reason)
    world = Stored(
        lambda sql, arguments, _: store.execute(sql, arguments).fetchall(),
        identifier(project),
        name=None,
        rulebook=None,
        caller=lambda: Caller(review.by),
    )
    return world.review(review, _WAIT_SECONDS, key=f"flow run {decision.run}" if decision.run else None)
