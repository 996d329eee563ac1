"""Live campaigns may share at most a third of their segments. The predicate reads the other campaigns."""

from nightschool.worlds import Constraint, Entity, Proposal, Transition, WorldModel

SEGMENTS = {"spring": ["runners", "parents"], "summer": ["runners", "parents", "students"], "autumn": ["cyclists"]}


def has_its_own_audience(campaign: Entity, proposal: Proposal) -> bool:
    own = set(campaign.attributes["segments"])
    rivals = map(proposal.related, campaign.attributes["rivals"])
    return all(3 * len(own & set(one.attributes["segments"])) <= len(own) for one in rivals if one.state == "Live")


world = WorldModel(
    entities=[
        Entity(id=name, type="Campaign", state="Funded", attributes={"segments": segments, "rivals": list(SEGMENTS)})
        for name, segments in SEGMENTS.items()
    ],
    transitions=[Transition(name="Launch", entity_type="Campaign", from_state="Funded", to_state="Live")],
    constraints=[Constraint(name="OwnAudience", applies_to="Launch", predicate=has_its_own_audience)],
)

for name in SEGMENTS:
    verdict = world.propose(entity_id=name, transition="Launch", requested_by="ads-bot")
    print(verdict.status, verdict.message)
