"""A stored world that the tests of guarded worlds share."""

from nightschool import Recorder
from nightschool.worlds import Constraint, Entity, Transition, WorldModel


def shop(*more, project="default", window=30, **order):
    """Refunds come out of the customer's allowance, and those above 100 need a person."""
    sets = {"refunded": "params.amount", "customer.allowance": "customer.allowance - params.amount"}
    facts = {"days": 3, "customer": "ana", **order}
    return WorldModel(
        name="shop",
        store=Recorder("bot", project=project),
        entities=[
            Entity(id="ana", type="Customer", state="Active", attributes={"allowance": 1000}),
            *(Entity(id=f"order-{n}", type="Order", state="Delivered", attributes=facts) for n in range(3)),
        ],
        transitions=[
            Transition(name="Refund", entity_type="Order", from_state="Delivered", to_state="Refunded", sets=sets),
            Transition(name="Close", entity_type="Order", from_state="Delivered", to_state="Closed"),
            Transition(name="Ban", entity_type="Customer", from_state="Active", to_state="Banned"),
        ],
        constraints=[
            Constraint(name="Within30", applies_to="Refund", rule=f"days <= {window}"),
            Constraint(name="Active", applies_to="Refund", rule="customer.state == Active"),
            Constraint(name="Small", applies_to="Refund", rule="params.amount <= 100", on_violation="ESCALATE"),
            *more,
        ],
    )


def refund(world, amount=10, order=0, **options):
    return world.propose(entity_id=f"order-{order}", transition="Refund", params={"amount": amount}, **options)


def coded(predicate):
    return Constraint(name="Coded", applies_to="Refund", predicate=predicate)
