from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightschool.recorder.core import Recorder
    from nightschool.recorder.task import Task


class Prompts:
    def __init__(self, recorder: "Recorder") -> None: ...

    def follow(self) -> None:
        """Have `refresh` and `ready` load the project's prompts."""

    def serve(self, task: "Task", name: str, default: str, evolve: bool, require_approval: bool) -> str:
        return default
