"""A proposer is denied, and recovers by choosing among the verdict's alternatives."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

WISHES = ["Refund", "ReturnItems", "GiveCredit"]


def choose(allowed: list[str]) -> str | None:
    """A stand-in for a model that is shown the denial and the alternatives."""
    return next((wish for wish in WISHES if wish in allowed), None)


order = Entity(id="order-1", type="Order", state="Delivered", attributes={"days_since_delivery": 45})
world = load_world_from_yaml(Path(__file__).with_name("orders.yaml"), entities=[order])

transition = choose(WISHES)
while transition:
    verdict = world.propose(entity_id="order-1", transition=transition, requested_by="support-bot")
    print(verdict.status, verdict.message, f"Alternatives: {verdict.alternatives}")
    transition = choose(verdict.alternatives)
