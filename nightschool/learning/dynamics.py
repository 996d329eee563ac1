"""Three ways to model what an action does to the state: its mean effect, a diagonal model and a contextual one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from nightschool.formats.state import DEPTH, STATE_DIM, SUCCESS
from nightschool.learning import mixed_model
from nightschool.learning.mixed_model import Codes, Design, Flags, Floats

MIN_CALLS = 3

# The features of a call: a constant, the state, "is the task's first call" and "repeats the previous call".
STATE = slice(1, 1 + STATE_DIM)
FIRST = 1 + STATE_DIM
REPEAT = 2 + STATE_DIM
_WIDTH = 3 + STATE_DIM

_PERIOD = 50  # calls of one action, within which its success rate is taken as steady


@dataclass(frozen=True)
class Experience:
    """Transitions, oldest first. Actions are indexes into `names`; a previous call of -1 means none."""

    names: Sequence[str]
    features: Floats
    changes: Floats
    ok: Flags
    actions: Codes
    previous: Codes
    task_starts: Codes  # for each row, the row at which its task began

    @classmethod
    def of(
        cls,
        states: Floats,
        ok: Flags,
        actions: Sequence[str],
        previous: Sequence[str | None],
        tasks: Sequence[str | None],
    ) -> Self:
        """Build from columns. A row of `states` is the state before and the state after."""
        names = sorted(set(actions))
        code: dict[str | None, int] = {name: index for index, name in enumerate(names)}
        action_codes = np.array([code[name] for name in actions], np.intp)
        # A tool that this agent was never seen to call tells nothing, like no previous call at all.
        previous_codes = np.array([code.get(name, -1) for name in previous], np.intp)
        began: dict[str, int] = {}
        starts = [row if task is None else began.setdefault(task, row) for row, task in enumerate(tasks)]
        before, after = states[:, :STATE_DIM], states[:, STATE_DIM:]
        features = np.column_stack([np.ones(len(ok)), before, before[:, DEPTH] == 0, action_codes == previous_codes])
        return cls(names, features, after - before, ok, action_codes, previous_codes, np.array(starts, np.intp))

    def __len__(self) -> int:
        return len(self.actions)

    def rows(self, which: Codes) -> Self:
        columns = ("features", "changes", "ok", "actions", "previous", "task_starts")
        return replace(self, **{column: getattr(self, column).take(which, axis=0) for column in columns})

    def counts(self) -> Codes:
        return np.bincount(self.actions, minlength=len(self.names))

    def ages(self) -> Codes:
        """For each row, the number of later calls of the same action. A rare tool thus keeps its history."""
        order = np.argsort(self.actions, kind="stable")
        ages = np.empty(len(self), np.intp)
        ages[order] = np.cumsum(self.counts())[self.actions[order]] - 1 - np.arange(len(self))
        return ages


@dataclass(frozen=True)
class Dynamics:
    """A fitted model. An action seen too seldom has no coefficients, and so predicts no change."""

    coefficients: Floats  # action, dimension, feature
    offsets: Floats  # action, previous action (the last stands for none), dimension

    @classmethod
    def blank(cls, actions: int) -> Self:
        return cls(np.zeros((actions, STATE_DIM, _WIDTH)), np.zeros((actions, actions + 1, STATE_DIM)))

    def error(self, data: Experience) -> float:
        """The mean squared error of the predicted next state."""
        predicted = np.einsum("ndf,nf->nd", self.coefficients[data.actions], data.features)
        return float(np.mean((predicted + self.offsets[data.actions, data.previous] - data.changes) ** 2))


class Sample:
    """The rows of the actions seen often enough, weighted by recency and arranged for fitting."""

    def __init__(self, data: Experience, half_life: float) -> None:
        pairs = data.actions * (len(data.names) + 1) + data.previous + 1
        order = np.argsort(pairs)
        order = order[data.counts()[data.actions[order]] >= MIN_CALLS]
        self.ages = data.ages()[order]
        self.weights = np.exp2(-np.minimum(self.ages / half_life, 60))
        self.data = data.rows(order)
        self.actions, self.groups = np.unique(self.data.actions, return_inverse=True)
        _, self.cell_rows, self.cells = np.unique(pairs[order], return_index=True, return_inverse=True)

    def means(self, values: Floats, by: Codes) -> Floats:
        """The weighted mean of `values` for each code."""
        return np.bincount(by, self.weights * values) / np.maximum(np.bincount(by, self.weights), 1e-300)

    def drift(self) -> Floats:
        """For each row, how far its action's success rate at that time was from the action's weighted mean."""
        worked = self.data.features[:, STATE.start + SUCCESS] + self.data.changes[:, SUCCESS]
        counts = np.bincount(self.groups)
        periods = (np.cumsum(counts) - counts)[self.groups] + self.ages // _PERIOD
        return self.means(worked, periods)[periods] - self.means(worked, self.groups)[self.groups]

    def solve(self, columns: list[int], fit: Callable[[Design], mixed_model.Fit], *, offsets: bool) -> mixed_model.Fit:
        """Fit on centred features, so that an action's intercept is its effect in a typical state."""
        features = self.data.features[:, columns]
        centre = self.weights @ features / self.weights.sum()
        centre[0] = 0
        if offsets:
            cells, has_offset = self.cells, self.data.previous[self.cell_rows] >= 0
        else:
            cells, has_offset = self.groups, np.zeros(len(self.actions), bool)
        fitted = fit(Design(features - centre, self.weights, self.groups, cells, has_offset))
        fitted.coefficients[:, :, 0] -= fitted.coefficients @ centre
        return fitted


def fit_mean(sample: Sample) -> Dynamics:
    """Each action's recency-weighted mean change."""
    model, data = Dynamics.blank(len(sample.data.names)), sample.data
    for dimension, change in enumerate(data.changes.T):
        model.coefficients[sample.actions, dimension, 0] = sample.means(change, sample.groups)
    return model


def fit_diagonal(sample: Sample) -> Dynamics:
    """`change_i = b[a]_i + w[a]_i * x_i`, with `b` and `w` shrunk toward the agent's pooled values."""
    model = Dynamics.blank(len(sample.data.names))
    for dimension in range(STATE_DIM):
        columns = [0, STATE.start + dimension]
        fit = partial(mixed_model.fit, targets=sample.data.changes[:, [dimension]])
        fitted = sample.solve(columns, fit, offsets=False)
        model.coefficients[sample.actions[:, None], dimension, columns] = fitted.coefficients[0]
    return model


def fit_contextual(sample: Sample) -> Dynamics:
    """Every change from the whole state and the previous call, shrunk toward the agent's pooled effect."""
    model, data = Dynamics.blank(len(sample.data.names)), sample.data
    fit = partial(_fit_success_first, changes=data.changes, drift=sample.drift())
    fitted = sample.solve(list(range(_WIDTH)), fit, offsets=True)
    model.coefficients[sample.actions] = fitted.coefficients.transpose(1, 0, 2)
    model.offsets[data.actions[sample.cell_rows], data.previous[sample.cell_rows]] = fitted.offsets.T
    return model


def _fit_success_first(design: Design, changes: Floats, drift: Floats) -> mixed_model.Fit:
    """Fit the chance of success, then the other dimensions with each call's luck taken out as a control variate.

    Otherwise a few unlucky calls would count against a tool twice: in `success`, and unshrunk in `errors`.

    Drift is removed first. When a tool breaks, its tasks fill with errors; left in, that would be learned as "the tool
    fails after errors", and the tool would still look good at the start of a task.
    """
    success = mixed_model.fit(design, (changes[:, SUCCESS] - drift)[:, None])
    expected = np.einsum("nf,nf->n", success.coefficients[0, design.groups], design.features)
    luck = (changes[:, SUCCESS] - expected - success.offsets[0, design.cells])[:, None] * design.features
    # Luck is regressed beside the features, so that it takes only what they cannot explain.
    both = np.hstack([luck, design.features])
    weighted = both.T * design.weights
    others = np.delete(changes, SUCCESS, axis=1)
    reach = np.linalg.solve(weighted @ both + 0.1 * np.eye(2 * _WIDTH), weighted @ others)[:_WIDTH]
    rest = mixed_model.fit(design, others - luck @ reach)
    return mixed_model.Fit(
        np.insert(rest.coefficients, SUCCESS, success.coefficients[0], axis=0),
        np.insert(rest.offsets, SUCCESS, success.offsets[0], axis=0),
    )
