"""Flows that review, try, approve and watch steering."""

from typing import Any

from prefect import Flow, flow

from nightschool.flows.alerts import alerts_step
from nightschool.flows.parameters import Agent, AgentFilter, By, Force, Project, ProjectFilter, Reason
from nightschool.flows.report import Report, literal, reporting
from nightschool.flows.schedules import collapsing
from nightschool.formats import steering_results as results
from nightschool.models.advice import Decision
from nightschool.models.steering import Trial
from nightschool.tasks import steering_actions
from nightschool.tasks.steering import act_on_steering, judge_steering, prune_steering_rows, review_agents

_MAX_TRIALS = 100


@flow(name="review-steering")
@collapsing
def review_steering(project: ProjectFilter = None, agent: AgentFilter = None, force: Force = False) -> None:
    """Compare logged scores with what happened, decide running trials, and check rollouts for harm."""
    with reporting() as report:
        cycle_step(report, project, agent, force)
        alerts_step(report)


@flow(name="trial-steering")
def trial_steering(agent: Agent, by: By, reason: Reason, project: Project = "default") -> None:
    """Steer half of the tasks of an agent that has passed its review, and compare their success with the rest."""
    _act(steering_actions.start_trial, project, agent, by, reason)


@flow(name="approve-steering")
def approve_steering(agent: Agent, by: By, reason: Reason, project: Project = "default") -> None:
    """Roll out steering that has won its trial. A holdout stays, and is watched for harm."""
    _act(steering_actions.approve, project, agent, by, reason)


@flow(name="stop-steering")
def stop_steering(agent: Agent, by: By, reason: Reason, project: Project = "default") -> None:
    """Return an agent to shadow, until someone starts a new trial."""
    _act(steering_actions.stop, project, agent, by, reason)


FLOWS: list[Flow[..., Any]] = [review_steering, trial_steering, approve_steering, stop_steering]


def _act(action: steering_actions.Action, project: str, agent: str, by: str, reason: str) -> None:
    with reporting() as report:
        with report.step("Steering"):
            _tell(report, act_on_steering(action, project, agent, Decision(by, reason, report.run)))
            report.say(f"Decided by {literal(by)}, because {literal(reason)}.")
        alerts_step(report)


def cycle_step(report: Report, project: str | None, agent: str | None, force: bool) -> None:
    with report.step("Steering"):
        _judge(report, project or None, agent or None, harm_only=False)
        reviews, failures = review_agents(project or None, agent or None, force, report.share)
        report.count({"Agents in shadow whose logged scores were reviewed": len(reviews)})
        if reviews:
            rows = (
                [*map(literal, (*name, one["backend"] or "-")), *results.review_cells(one), results.review_result(one)]
                for name, one in reviews.items()
            )
            report.table(("Project", "Agent", "Backend", *results.REVIEW_HEADINGS, "Review"), rows)
        for failure in failures:
            report.fail(failure)
        if report.share.number == 1:  # It covers every agent, so one shard does it.
            prune_steering_rows(project or None)


def catch_up_step(report: Report, project: str | None) -> None:
    with report.step("Steering"):
        _judge(report, project or None, None, harm_only=True)


def _judge(report: Report, project: str | None, agent: str | None, *, harm_only: bool) -> None:
    trials, failures = judge_steering(project, agent, report.run, harm_only, report.share)
    if not trials and not failures:
        report.say("No harm was found." if harm_only else "No agent is steered.")
    # Those that have just ended come first, so that the limit never hides one.
    for trial in sorted(trials, key=lambda trial: trial.is_open)[:_MAX_TRIALS]:
        _tell(report, trial)
    if len(trials) > _MAX_TRIALS:
        report.say(f"`nightschool steer status` shows the other {len(trials) - _MAX_TRIALS:,}.")
    for failure in failures:
        report.fail(failure)


def _tell(report: Report, trial: Trial) -> None:
    who, state = f"{literal(trial.agent)} in {literal(trial.project)}", trial.state.replace("_", " ")
    report.say(f"{who}, trial {trial.number}: **{state}**: {trial.reason}.")
    if trial.evidence:
        report.say(results.lift(trial.evidence))
        report.table(results.ARM_HEADINGS, results.arm_rows(trial.evidence))
    if trial.watch:
        report.say(results.watch(trial.watch))
