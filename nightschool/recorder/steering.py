"""The order in which a task's tools are offered."""

from typing import TYPE_CHECKING

from nightschool.formats import events
from nightschool.recorder.containment import contained

if TYPE_CHECKING:
    from nightschool.recorder.core import Recorder
    from nightschool.recorder.task import Task


class Steering:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder

    def follow(self) -> None:
        """Ask for the advice that steering needs, ahead of a `refresh`."""

    def order(self, task: "Task", names: list[str]) -> list[str]:
        with contained():
            if ranking := self._recorder._advise(task.agent, task.state, names, task.previous):
                self._recorder._journal.write(
                    "ranking", at=events.now(), task=task.id, agent=task.agent, scores=ranking["scores"]
                )
        return names
