"""From a state and goals to a route, or to the reason why there is none."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from nightschool.planning.model import Model
from nightschool.planning.results import INCOMPLETE, NO_MODEL, OK, UNREACHABLE, Verdict
from nightschool.planning.search import Edge, Node, beam, cheapest, cross_entropy
from nightschool.planning.states import Goal, State

_DOUBTFUL = 0.3


class Limits(NamedTuple):
    """These bound guessing alone. Known transitions are always searched to the end."""

    horizon: int
    beam_width: int
    beam_max_actions: int
    max_guesses: int


class Finding(NamedTuple):
    verdict: Verdict
    route: Sequence[Edge] = ()
    method: str = "none"
    note: str = ""


def find_route(model: Model, start: Node, goals: Sequence[Goal], limits: Limits, seed: int) -> Finding:
    experience = model.experience
    known = cheapest(start, experience.edges, goals)
    if known.route is not None and all(edge.confidence >= _DOUBTFUL for edge in known.route):
        return Finding(OK, known.route, "exact")
    unsettled = sum(not experience.settled(state) for state in {state for state, _ in known.costs})
    if known.route is None and experience.steady and not unsettled:
        return Finding(UNREACHABLE, (), "exact", "every action has been tried in every state that can be reached")

    dream = _Imagination(model, limits.max_guesses)
    actions = dream.actions(start[0])
    if not any(model.predict(start[0], action).known for action in actions):
        return Finding(NO_MODEL, note="nothing is known of any action in this state; call `explore` first")
    method = "beam" if len(actions) <= limits.beam_max_actions else "cem"
    if method == "beam" or not cross_entropy(start, dream.edges, goals, Random(seed), limits.horizon):
        # Guessing may begin wherever known transitions lead. A narrow beam is usually enough, and far quicker.
        starts = cheapest(start, dream.likely_edges, goals).costs if known.route else known.costs
        starts = {node: cost for node, cost in starts.items() if node[1] < len(goals)}
        widths = sorted({min(width, limits.beam_width) for width in (2, 16, limits.beam_width)})
        if any(beam(starts, dream.edges, goals, width, limits.horizon) for width in widths):
            method = "beam"
    if (route := cheapest(start, dream.edges_so_far, goals).route) is not None:
        return Finding(OK, route, "exact" if route == known.route else method)

    if unsettled:
        note = f"{unsettled:,} of the states within reach have actions left to try, and no guess led to the goal"
    elif experience.stochastic:
        note = "no outcome seen so far leads to the goal, but outcomes vary here, so a rare one might"
    else:
        note = "too few actions have been repeated to rule out chance; call `explore`"
    return Finding(INCOMPLETE, (), method, note + ("; guessing stopped at `max_guesses`" if dream.spent else ""))


class _Imagination:
    """Known and guessed edges, each state's worked out once, until the allowance of guesses is spent."""

    def __init__(self, model: Model, allowance: int) -> None:
        self._model, self._experience, self._allowance = model, model.experience, allowance
        self._vocabulary = tuple(sorted(model.experience.vocabulary))
        self._guessed: dict[State, list[Edge]] = {}

    @property
    def spent(self) -> bool:
        return self._allowance <= 0

    def actions(self, state: State) -> tuple[str, ...]:
        return self._experience.offers.get(state, self._vocabulary)

    def likely_edges(self, state: State) -> list[Edge]:
        return [edge for edge in self._experience.edges(state) if edge.confidence >= _DOUBTFUL]

    def edges(self, state: State) -> list[Edge]:
        if state not in self._guessed and not self.spent:
            self._allowance -= len(actions := self.actions(state))
            guessed = self._model.guessed_edges(state, actions)
            self._guessed[state] = [edge._replace(done=True) if self._ends(edge.after) else edge for edge in guessed]
        return self.likely_edges(state) + self._guessed.get(state, [])

    def edges_so_far(self, state: State) -> list[Edge]:
        return self._experience.edges(state) + self._guessed.get(state, [])

    def _ends(self, state: State) -> bool:
        """An episode has ended there, and none has gone on from there."""
        return state in self._experience.endings and state not in self._experience.tallies
