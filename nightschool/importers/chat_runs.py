"""A whole run in one record, in OpenAI's or Anthropic's messages: one attempt, with a transition for every result."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import AliasChoices, Field

from nightschool.formats.spans import Span
from nightschool.importers.attempts import Attempt
from nightschool.importers.messages import NAMELESS, Conversation, Message
from nightschool.importers.shapes import Name, Shape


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

    def replay(self, attempt: Attempt, pattern: re.Pattern[str], clock: Iterator[int]) -> tuple[list[bytes], list[str]]:
        """The run's events, and a complaint for each result that names no usable tool."""
        made, complaints = [attempt.begin(next(clock), self.task_type)], []
        spans: dict[str, Span] = {}
        conversation = Conversation(spans, pattern)
        for number, message in enumerate(self.messages):
            complaints += [f"messages.{number}: {NAMELESS}"] * conversation.read(message, clock)
        made += (event for _, call in attempt.calls(spans, {}) for event in call)
        if self.success is not None or self.reward is not None:
            success = (self.reward or 0) >= 1 if self.success is None else self.success
            made.append(attempt.outcome(next(clock), success, self.reward))
        return made, complaints
