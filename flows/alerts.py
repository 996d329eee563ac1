"""The step that turns waiting alerts into Prefect events."""

from nightschool.flows.report import Report
from nightschool.tasks.alerts import send_alerts


def alerts_step(report: Report) -> None:
    with report.step("Alerts"):
        report.say(f"Alerts sent as Prefect events: {send_alerts():,}.")
