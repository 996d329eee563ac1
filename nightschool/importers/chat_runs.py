"""OpenAI chat runs: each becomes one attempt, with a transition for every tool result."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, Field, StringConstraints

from nightschool.formats import events
from nightschool.formats.signatures import signature
from nightschool.formats.state import Trajectory
from nightschool.formats.text import checked_action, free_text
from nightschool.importers.files import BadRecord
from nightschool.importers.shapes import Name, Shape


class Function(Shape):
    name: Any = None


class Call(Shape):
    id: Name = None
    function: Function | None = None
    name: Any = None

    @property
    def tool(self) -> Any:
        return self.function.name if self.function else self.name


class Message(Shape):
    role: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
    content: Any = None
    name: Any = None
    tool_calls: list[Call] | None = None
    tool_call_id: Name = None
    is_error: bool | None = Field(default=None, validation_alias=AliasChoices("is_error", "iserror"))
    error: Any = None
    status: Any = None

    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in self.content)
        return (
            self.content if isinstance(self.content, str) else "" if self.content is None else json.dumps(self.content)
        )

    def failure(self, pattern: re.Pattern[str]) -> str | None:
        """The error's text if this result is a failure."""
        if self.error and isinstance(self.error, str):
            return self.error
        flagged = self.is_error or self.error or str(self.status).lower() in ("error", "failed")
        return self.text() if flagged or pattern.search(self.text()) else None


def _is_foreign_result(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "tool_result"


class Result(NamedTuple):
    tool: str
    error: str | None


class Run(Shape):
    messages: list[Message] = Field(validation_alias=AliasChoices("messages", "traj"))
    id: Name = None
    task_id: Name = None
    trial: Any = None
    agent: Name = None
    task_type: Name = None
    success: bool | None = None
    reward: float | None = None

    def identity(self) -> object:
        """What makes two records the same run. Stored digests depend on this, so it must not change."""
        messages = [
            [message.role, message.content, [call.tool for call in message.tool_calls or ()]]
            for message in self.messages
        ]
        return [self.id or self.task_id, self.trial, self.success, self.reward, messages]

    def results(self, pattern: re.Pattern[str]) -> tuple[list[Result], list[str]]:
        """The tool results in order, and a complaint for each that names no usable tool."""
        results, complaints = [], []
        # Call ids repeat and some calls get no result, so a result answers the newest request that has its id.
        asked: dict[str | None, list[Any]] = {}
        for number, message in enumerate(self.messages):
            for call in reversed(message.tool_calls or ()):
                asked.setdefault(call.id, []).append(call.tool)
            if isinstance(message.content, list) and any(map(_is_foreign_result, message.content)):
                raise BadRecord("this run has `tool_result` blocks, and only OpenAI's `tool` messages can be read")
            if message.role in ("tool", "function"):
                names = asked.get(message.tool_call_id)
                try:
                    tool = checked_action((names.pop() if names else None) or message.name)
                    results.append(Result(tool, message.failure(pattern)))
                except ValueError:
                    complaints.append(f"messages.{number}: this result names no usable tool and was left out")
        return results, complaints

    def as_events(self, results: list[Result], agent: str, turn: str, clock: Iterator[int]) -> list[bytes]:
        """Logs carry no timing, so calls count as made one after another, and as taking no time."""
        task = self.id or self.task_id or turn
        own = {"agent": agent, "task": task}
        made = [events.event("turn", id=turn, at=next(clock), task_type=self.task_type, resume=False, **own)]
        trajectory = Trajectory()
        for tool, error in results:
            before, previous, at = trajectory.state, trajectory.previous, next(clock)
            after = trajectory.advance(tool, error is None)
            made.append(events.transition(at, agent, task, before, tool, after, error is None, previous))
            if error is not None:
                message = free_text(error)
                signed = signature(None, message).as_fields()
                made.append(events.event("failure", at=at, turn=turn, tool=tool, message=message, **own, **signed))
        if self.success is not None or self.reward is not None:
            success = (self.reward or 0) >= 1 if self.success is None else self.success
            outcome = {"success": success, "quality": self.reward}
            made.append(events.event("outcome", at=next(clock), task=task, turn=turn, **outcome))
        return made
