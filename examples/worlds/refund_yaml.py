"""A refund, declared in YAML. Once it has been declined, it cannot be asked for again."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

facts = {"days_since_delivery": 3, "total": 40, "refund_status": "none"}
order = Entity(id="order-1", type="Order", state="Delivered", attributes=facts)
world = load_world_from_yaml(Path(__file__).with_name("refund.yaml"), entities=[order])

for transition in ("RequestRefund", "DeclineRefund", "RequestRefund"):
    verdict = world.propose(entity_id="order-1", transition=transition, requested_by="support-bot")
    print(verdict.status, verdict.message)
