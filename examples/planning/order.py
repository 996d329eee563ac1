"""A plan in a guarded world uses only what the guards allow, and commits nothing until it is run."""

from pathlib import Path

from nightschool.planning import WorldModelAgent
from nightschool.worlds import Entity, load_world_from_yaml

order = Entity(id="order-7", type="Order", state="Paid", attributes={"days_since_delivery": 45})
world = load_world_from_yaml(Path(__file__).parents[1] / "worlds" / "orders.yaml", entities=[order])
agent = WorldModelAgent(None, "orders", world)

print(agent.plan({"order-7": "Refunded"}).verdict)
print(*agent.plan({"order-7": "Credited"}).actions, "from", order.state)
print(agent.run({"order-7": "Credited"}).reached, order.state)
