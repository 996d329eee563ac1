"""Agents record by day; Prefect flows learn from it by night."""

from nightschool.recorder.core import Recorder, get_world_model
from nightschool.recorder.task import Task, ToolCall

__all__ = ["Recorder", "Task", "ToolCall", "get_world_model"]
