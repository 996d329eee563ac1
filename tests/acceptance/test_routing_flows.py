from base64 import b64decode
from xml.etree import ElementTree

from nightschool import Recorder

AGENTS = ["<b>good</b>", "bad"]


def test_update_routing_plots_the_agents_and_a_form_pins_one(service):
    rec = Recorder("dispatcher", project="routed")
    for number in range(60):
        with rec.task(number) as task:
            task.finish(success=task.route(AGENTS) != "bad")
    assert rec.flush()
    update = service.trigger("update-routing", project="routed", force=True)
    pin = service.trigger("pin-routing", project="routed", agent="bad", task_type="odd", by="ada", reason="a drill")
    (state, artifact), (pinned, _) = service.finished(update), service.finished(pin)
    assert (state, pinned) == ("COMPLETED", "COMPLETED")
    chart = ElementTree.fromstring(b64decode(artifact.partition("base64,")[2].partition(")")[0]))
    assert set(AGENTS) <= set(chart.itertext())

    assert rec.refresh()
    assert [rec.task("next", task_type=kind).route(AGENTS) for kind in (None, "odd")] == AGENTS
