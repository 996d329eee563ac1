"""One attempt at a task, and the tool calls within it."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING

from nightschool.formats import events
from nightschool.formats.budgets import Amount
from nightschool.formats.state import Trajectory
from nightschool.formats.text import checked_action
from nightschool.recorder import budgets
from nightschool.recorder.blocks import Block, is_failure
from nightschool.recorder.errors import ForbiddenApproaches
from nightschool.recorder.methods import Offer

if TYPE_CHECKING:
    from nightschool.recorder.core import Recorder

current_task: ContextVar["Task | None"] = ContextVar("nightschool_task", default=None)
_checked_name = lru_cache(maxsize=4096)(checked_action)


class Task(Block):
    """One attempt, or one turn of it. `Recorder.task` makes these."""

    def __init__(
        self,
        recorder: "Recorder",
        id: str | None,
        agent: str,
        *,
        task_type: str | None = None,
        approach: str | None = None,
        resume: bool = False,
    ) -> None:
        self.id, self.agent = id, agent
        if resume and id is not None and agent == recorder.name:
            self.agent = recorder._router.open_route(id) or agent
        self._recorder: Recorder = recorder
        self.task_type: str | None = task_type
        self._journal, self.approach, self._resume = recorder._journal, approach, resume
        self._trajectory = recorder._paused.take(id, resume, recorder._backend.extras)
        self._lock = threading.RLock()
        self._turn: str | None = None
        self._finished = self._routed = False
        self._primaries: list[str] = []

    @property
    def state(self) -> list[float]:
        """The state now, as `advise` and `predict` take it."""
        return self._trajectory.state.copy()

    @property
    def previous(self) -> str | None:
        """The name of the last tool call that ended."""
        return self._trajectory.previous

    def tool(self, name: str) -> "ToolCall":
        """Record one tool call: `with task.tool("search") as call`."""
        return ToolCall(self, name)

    def note(self, *, tokens: float | None = None, recall: float | None = None, **extras: float | None) -> None:
        """Add to the tokens that the task has used, or set the score of its last retrieval or an extra dimension."""
        number, values = self._journal.number, {}
        for name, given in extras.items():
            if name not in self._recorder._backend.extras:
                self._journal.refuse(ValueError(f"{name!r} is not one of the recorder's `dimensions`"))
            elif (value := number(given)) is not None:
                values[name] = value
        with self._lock:
            self._trajectory.note(number(tokens) or 0.0, number(recall), **values)

    def order(self, candidates: Iterable[str]) -> list[str]:
        """The same candidates: best first where steering has been earned, and otherwise in the order given."""
        return self._recorder._steering.order(self, list(candidates))

    def route(self, agents: Iterable[str]) -> str:
        """Pick the agent for this attempt. From here on its transitions, spend and failures are that agent's."""
        return self._recorder._router.route(self, agents)

    def prompt(self, name: str, default: str, *, evolve: bool = True, require_approval: bool = False) -> str:
        """The text to use for this prompt in this task: a version that has won its test, one on trial, or `default`."""
        return self._recorder._prompts.serve(self, name, default, evolve, require_approval)

    def forbidden_approaches(self, timeout: float = 2.0) -> ForbiddenApproaches:
        """The approaches that have failed this task twice in the same way. At the deadline, those known here."""
        return self._recorder._errors.forbidden_approaches(self, timeout)

    async def aforbidden_approaches(self, timeout: float = 2.0) -> ForbiddenApproaches:
        return await self._recorder._errors.aforbidden_approaches(self, timeout)

    def methods(self, query: str, timeout: float = 5.0) -> Offer:
        """A primary method for the query and two for context, or none if nothing is relevant."""
        return self._recorder._methods.offer(self, query, timeout)

    async def amethods(self, query: str, timeout: float = 5.0) -> Offer:
        return await self._recorder._methods.aoffer(self, query, timeout)

    def spend(self, max_usd: Amount, *, timeout: float = 5.0) -> budgets.Spend:
        """Reserve money for a call, or raise BudgetExceeded or BudgetUnavailable: `with task.spend(0.10) as call`."""
        return budgets.Spend(self, max_usd, timeout)

    def charge(
        self,
        usd: Amount | None = None,
        *,
        model: str | None = None,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cached_tokens: int = 0,
    ) -> None:
        """Record spend that was not reserved."""
        budgets.charge(self, usd, model, input_tokens, output_tokens, cached_tokens)

    def finish(
        self,
        success: bool | None = None,
        *,
        quality: float | None = None,
        error: object = None,
        expectation_match: float | None = None,
        used: Iterable[str] = (),
    ) -> None:
        """Say how the attempt went. An `error` with no `success` means that it failed."""
        self._finished = True
        self._recorder._router.finished(self.id)
        if error is not None:
            success = False if success is None else success
            self._journal.failure(self.agent, self.id, self._turn, None, error)
        used = self._recorder._methods.finished(self, success, used)
        self._journal.outcome(self.id, self._turn, success, quality, expectation_match, used)
        if success in (False,):
            self._recorder._errors.attempt_failed(self, error)
            self._recorder._link.hurry()

    def _begin(self) -> None:
        self._outer = current_task.get()
        current_task.set(self)
        self._turn = os.urandom(16).hex()
        details = {"task_type": self.task_type, "approach": self.approach, "resume": self._resume}
        self._journal.write("turn", id=self._turn, at=events.now(), task=self.id, agent=self.agent, **details)

    def _end(self, error: BaseException | None) -> None:
        # Not `reset`, which raises if a framework leaves the block in another context than it entered.
        current_task.set(self._outer)
        if is_failure(error):
            self.finish(False, error=error)
        elif not self._finished:
            self._recorder._paused.keep(self.id, self._trajectory)


class ToolCall(Block):
    """One call of a tool. Its arguments and its result are never seen, and so never stored."""

    def __init__(self, task: Task, name: str) -> None:
        self._task, self._name = task, name
        self._failed = False
        self._error: object = None

    def fail(self, error: object = None) -> None:
        """Mark the call as failed, for a tool that returns its error instead of raising it."""
        self._failed, self._error = True, error

    def _begin(self) -> None:
        task = self._task
        with task._lock:
            self._before, self._previous = task._trajectory.state, task._trajectory.previous
        self._started = time.perf_counter()

    def _end(self, error: BaseException | None) -> None:
        seconds, task = time.perf_counter() - self._started, self._task
        if error is not None:
            if is_failure(error):
                self.fail(error)
            elif not self._failed:
                return
        try:
            recorder, name, ok = task._recorder, _checked_name(self._name), not self._failed
            with task._lock:
                after = task._trajectory.advance(name, ok, seconds)
            if recorder.mode != "off":
                at = time.time_ns() // 1000
                event = recorder._encode(at, task.agent, task.id, self._before, name, after, ok, self._previous)
                recorder._writer.append(event)
            if not ok and (task.id is not None or recorder.mode != "off"):
                task._journal.failure(task.agent, task.id, task._turn, name, self._error)
        except Exception as refusal:
            task._journal.refuse(refusal)


class Paused:
    """The trajectories of unfinished attempts, so that a turn resumed in this process goes on from the same state."""

    _LIMIT = 1024

    def __init__(self) -> None:
        self._by_task: OrderedDict[str | None, Trajectory] = OrderedDict()

    def take(self, task: str | None, resume: bool, extras: Sequence[str]) -> Trajectory:
        paused = self._by_task.pop(task, None)
        return paused if paused and resume else Trajectory(extras)

    def keep(self, task: str | None, trajectory: Trajectory) -> None:
        self._by_task[task] = trajectory
        if len(self._by_task) > self._LIMIT:
            self._by_task.popitem(last=False)
