"""Part of an order comes back. The proposal carries a quantity, and the transition keeps the count."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

order = Entity(id="order-1", type="Order", state="Delivered", attributes={"quantity": 3, "returned": 0})
world = load_world_from_yaml(Path(__file__).with_name("orders.yaml"), entities=[order])

for quantity in (2, 2, 1):
    verdict = world.propose(entity_id="order-1", transition="ReturnItems", params={"quantity": quantity})
    print(verdict.status, f"for {quantity} more; returned so far: {order.attributes['returned']}")
