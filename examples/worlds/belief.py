"""An agent believes that an order has arrived. The committed state decides, until the carrier changes it."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

order = Entity(id="order-1", type="Order", state="Shipped", attributes={"days_since_delivery": 0})
world = load_world_from_yaml(Path(__file__).with_name("orders.yaml"), entities=[order])

for who, transition in (("agent", "Refund"), ("carrier", "Deliver"), ("agent", "Refund")):
    verdict = world.propose(entity_id="order-1", transition=transition, requested_by=who)
    print(verdict.status, verdict.message, f"Committed state: {order.state}.")
