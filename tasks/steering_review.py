"""Reviewing the scores that an agent has logged, which is the gate to a trial."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter, sub
from typing import Any

from nightschool.formats.events import STATES
from nightschool.formats.state import STATE_DIM, SUCCESS
from nightschool.learning.steering_review import Call, calibration_error, prediction_error, rank_agreement
from nightschool.models import steering_rankings
from nightschool.models.steering_rankings import Logged, Step
from nightschool.models.steering_settings import SteeringSettings
from nightschool.models.store import Store
from nightschool.models.world_models import Agent

# Other backends' scores have no known scale, so only their order is judged.
_SCORES_ARE_CHANCES = ("tabular",)
_FAILURES = {
    "calibration": "its chances of success are off by {value:.2f}, and {limit:g} is allowed",
    "rank_agreement": "its ranks agree with the tools' success at {value:+.2f}, and {limit:g} is needed",
    "error": "its error of {value:.4f} is above the {limit:.4f} of doing nothing",
}


def review(store: Store, agent: Agent, rules: SteeringSettings) -> dict[str, Any]:
    """The measures, and the `obstacles` to a trial. With none, the agent has passed."""
    rankings = steering_rankings.newest(store, agent.project, agent.name)
    calls = list(_calls(rankings, steering_rankings.steps_after(store, agent.project, agent.name, rankings)))
    measures = {
        "calibration": calibration_error(calls, rules.max_calibration_error),
        "rank_agreement": rank_agreement(calls, rules.min_rank_agreement),
        "error": prediction_error(calls),
    }
    obstacles = []
    # A backend that learns in the agent's process has no served model; its rankings say that it is trained.
    if not rankings and (agent.evidence or {}).get("stage") != "trained":
        obstacles.append("its world model is not trained (`nightschool wm status`)")
    if len({one.task for one in rankings}) < rules.min_tasks:
        tasks = steering_rankings.count_tasks(store, agent.project, agent.name, rules.min_tasks)
        if tasks < rules.min_tasks:
            obstacles.append(f"it has {tasks:,} of the {rules.min_tasks:,} recorded tasks it needs")
    if len(calls) < rules.min_reviewed_calls:
        obstacles.append(
            f"{len(calls):,} of the {rules.min_reviewed_calls:,} tool calls that the review needs have followed "
            "a trained model's scores (call `task.order` in mode shadow)"
        )
    else:
        obstacles += [_FAILURES[name].format(**one) for name, one in measures.items() if one and not one["passed"]]
    backend = rankings[0].backend if rankings else None
    return {"backend": backend, "calls": len(calls), **measures, "obstacles": obstacles}


def _calls(rankings: list[Logged], steps: list[Step]) -> Iterator[Call]:
    """Each tool call with the last ranking of its task before it."""
    by_task = defaultdict(list)
    for ranking in rankings:
        by_task[ranking.task].append(ranking)
    followed, time_of = set(), attrgetter("at")
    for step in steps:
        if not (place := bisect_right(by_task[step.task], step.at, key=time_of)):
            continue
        ranking, is_next = by_task[step.task][place - 1], (step.task, place) not in followed
        followed.add((step.task, place))
        if step.action in ranking.scores and len(ranking.scores) > 1:
            call = Call(step.ok, _standing(ranking.scores, step.action))
            # A prediction was made for the state at the ranking, which only the next call starts from.
            yield _with_forecast(call, ranking, step) if is_next else call


def _standing(scores: dict[str, float], action: str) -> float:
    own, ordered = scores[action], sorted(scores.values())
    return (bisect_left(ordered, own) + bisect_right(ordered, own) - 1) / (2 * (len(scores) - 1))


def _with_forecast(call: Call, ranking: Logged, step: Step) -> Call:
    if ranking.backend in _SCORES_ARE_CHANCES:
        return call._replace(chance=ranking.scores[step.action])
    if not ranking.forecast or len(predicted := ranking.forecast["after"].get(step.action, ())) < STATE_DIM:
        return call
    states = STATES.unpack(step.states)
    return call._replace(
        chance=predicted[SUCCESS],
        predicted_change=list(map(sub, predicted[:STATE_DIM], ranking.forecast["before"])),
        change=list(map(sub, states[STATE_DIM:], states[:STATE_DIM])),
    )
