"""The flow that keeps the spool and the store tidy."""

from prefect import flow

from nightschool.flows.report import Report, reporting
from nightschool.flows.schedules import collapsing
from nightschool.tasks.maintenance import ship_spool
from nightschool.tasks.retention import delete_old_rows, delete_old_runs

TAG = "nightschool"  # Every deployment bears it, so that its runs can be told from others on a shared server.


@flow(name="maintain")
@collapsing
def maintain() -> None:
    """Ship events that dead agents left in the spool, and delete old events, advice and flow runs."""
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
    with report.step("Old rows deleted"):
        report.count(delete_old_rows())
    with report.step("Old flow runs deleted"):
        report.count({"Runs": delete_old_runs(TAG)})
