"""The step that turns waiting alerts into Prefect events."""

from prefect.runtime import deployment

from nightschool.flows.report import Report, literal
from nightschool.tasks.alerts import find_work_pool, send_alerts


def alerts_step(report: Report) -> None:
    with report.step("Alerts"):
        # `nightschool run` has a server of its own, where the fleet's automations would never see them.
        if not deployment.get_id() and (pool := find_work_pool()):
            report.say(f"Alerts wait for the next run on the work pool {literal(pool)}.")
        else:
            report.say(f"Alerts sent as Prefect events: {send_alerts():,}.")
