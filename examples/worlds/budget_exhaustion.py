"""Campaigns draw on one budget until it is spent. With `store=`, the same holds across processes."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

budget = Entity(id="q3", type="Budget", state="Open", attributes={"remaining": 1000})
world = load_world_from_yaml(Path(__file__).with_name("marketing.yaml"), entities=[budget])

for campaign in ("search", "social", "video"):
    world.add_entity(Entity(id=campaign, type="Campaign", state="Draft", attributes={"budget": "q3"}))
    verdict = world.propose(entity_id=campaign, transition="Fund", params={"amount": 400})
    print(verdict.status, f"for {campaign}; remaining: {budget.attributes['remaining']}")
