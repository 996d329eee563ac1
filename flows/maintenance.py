"""The flow that keeps the spool and the store tidy."""

from prefect import flow

from nightschool.flows.report import Report, reporting
from nightschool.flows.schedules import collapsing
from nightschool.tasks.maintenance import KEPT_VERSIONS, REPORT_DAYS, prune_old_rows, ship_spool


@flow(name="maintain")
@collapsing
def maintain() -> None:
    """Ship events that dead agents left in the spool, and delete old model versions."""
    with reporting() as report:
        spool_step(report)
        prune_step(report)


def spool_step(report: Report) -> None:
    with report.step("Spool"):
        sweep = ship_spool()
        report.say(f"Waiting events shipped: {sweep.events:,}.")
        for problem in sweep.unreadable:
            report.fail(problem)


def prune_step(report: Report) -> None:
    with report.step("Old rows"):
        versions, reports = prune_old_rows()
        report.say(f"Model versions deleted, beyond each agent's newest {KEPT_VERSIONS}: {versions:,}.")
        report.say(f"Reports deleted, of recorders silent for {REPORT_DAYS} days: {reports:,}.")
