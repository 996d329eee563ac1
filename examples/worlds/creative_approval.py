"""A campaign cannot launch before its creative is cleared, and a health claim needs a person to clear it."""

from pathlib import Path

from nightschool.worlds import Entity, load_world_from_yaml

world = load_world_from_yaml(
    Path(__file__).with_name("marketing.yaml"),
    entities=[
        Entity(id="banner", type="Creative", state="Submitted", attributes={"claims": ["price", "health"]}),
        Entity(id="spring", type="Campaign", state="Funded", attributes={"creative": "banner"}),
    ],
)

too_soon = world.propose(entity_id="spring", transition="Launch", requested_by="ads-bot")
escalated = world.propose(entity_id="banner", transition="Clear", requested_by="ads-bot")
cleared = world.approve(escalated.audit_ref, by="Legal", reason="the claim has a source")
launched = world.propose(entity_id="spring", transition="Launch", requested_by="ads-bot")
for verdict in (too_soon, escalated, cleared, launched):
    print(verdict.status, verdict.message)
