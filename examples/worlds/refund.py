"""A refund, declared in Python. A late one is denied, and a large one waits for a person."""

from nightschool.worlds import Constraint, Entity, Transition, WorldModel

world = WorldModel(
    entities=[
        Entity(id="recent", type="Order", state="Delivered", attributes={"days_since_delivery": 3, "total": 40}),
        Entity(id="late", type="Order", state="Delivered", attributes={"days_since_delivery": 45, "total": 900}),
        Entity(id="large", type="Order", state="Delivered", attributes={"days_since_delivery": 3, "total": 900}),
    ],
    transitions=[Transition(name="Refund", entity_type="Order", from_state="Delivered", to_state="Refunded")],
    constraints=[
        Constraint(
            name="InWindow",
            applies_to="Refund",
            predicate=lambda order: order.attributes["days_since_delivery"] <= 30,
            description="the 30 days are over",
        ),
        Constraint(name="Small", applies_to="Refund", rule="total <= 500", on_violation="ESCALATE"),
    ],
)

for order in ("recent", "late", "large"):
    verdict = world.propose(entity_id=order, transition="Refund", requested_by="support-bot")
    print(verdict.status, verdict.message)

for item in world.pending():
    verdict = world.approve(item.audit_ref, by="Ana", reason="it arrived broken")
    print(verdict.status, verdict.message)
