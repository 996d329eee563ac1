"""Agents record by day; Prefect flows learn from it by night."""

from nightschool.exceptions import BudgetExceeded, BudgetUnavailable
from nightschool.recorder.budgets import Spend
from nightschool.recorder.core import Recorder
from nightschool.recorder.registry import get_world_model, register_world_model, registered_backend_name
from nightschool.recorder.task import Task, ToolCall

__all__ = [
    "BudgetExceeded",
    "BudgetUnavailable",
    "Recorder",
    "Spend",
    "Task",
    "ToolCall",
    "get_world_model",
    "register_world_model",
    "registered_backend_name",
]
