"""Guarded worlds on a running service: the approval form, and the cycle's artifact."""

from nightschool import Recorder
from tests.worlds import refund, shop


def test_a_form_approves_and_the_cycle_reports_denials(service):
    world = shop(project="worlds")
    first, second = (refund(world, 200, order).audit_ref for order in range(2))
    world.propose(entity_id="order-2", transition="<b>a|b</b>")
    assert Recorder("bot", project="worlds").flush()

    form = {"audit_ref": first, "project": "worlds", "by": "ana", "reason": "it arrived broken"}
    state, artifact = service.finished(service.trigger("approve-transition", **form))
    assert state == "COMPLETED", artifact
    assert world.entities["order-0"].state == "Refunded"
    assert service.deployment("reject-transition")["parameter_openapi_schema"]["required"] == [
        "audit_ref",
        "by",
        "reason",
    ]

    state, artifact = service.finished(service.trigger("cycle", project="worlds"))
    assert state == "COMPLETED", artifact
    assert "| `worlds` | `bot` | 3 | 1 | 33.3% | 2 |" in artifact
    assert "| `worlds` | `Small` | 2 | 0 | 0.0% | 2 |" in artifact
    assert "| `worlds` | `<b>a\\|b</b>` | 1 | 1 | 100.0% | 0 |" in artifact
    summary = artifact.partition("\n---\n")[0]
    assert summary.startswith("## Are the agents getting better?")
    assert f"Approve: `nightschool world approve {second} --project worlds`" in summary
    assert "never run" not in summary
    assert "- **Fleets.**" in artifact.partition("## Steps with nothing to do")[2]
    assert "`TransitionDenied: <*> denied by (undeclared transition)`" in artifact
