"""Cancelling an order depends on the warehouse, and on another entity: its customer."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

orders = {"waiting": ("ana", "queued"), "packed": ("ana", "packed"), "suspect": ("bo", "queued")}
world = load_world_from_yaml(Path(__file__).with_name("orders.yaml"))
world.add_entity(Entity(id="ana", type="Customer", state="Active"))
world.add_entity(Entity(id="bo", type="Customer", state="Suspended"))

for order, (customer, warehouse) in orders.items():
    facts = {"customer": customer, "warehouse": warehouse}
    world.add_entity(Entity(id=order, type="Order", state="Paid", attributes=facts))
    verdict = world.propose(entity_id=order, transition="Cancel", requested_by=customer)
    print(verdict.status, verdict.message)
