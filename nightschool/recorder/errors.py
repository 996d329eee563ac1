from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nightschool.recorder.core import Recorder
    from nightschool.recorder.task import Task

ForbiddenApproaches = Any


class Errors:
    def __init__(self, recorder: "Recorder") -> None: ...

    def attempt_failed(self, task: "Task", error: object) -> None: ...

    def tool_failed(self, task: "Task", tool: str, error: object) -> None: ...

    def forbidden_approaches(self, task: "Task", timeout: float) -> ForbiddenApproaches: ...

    async def aforbidden_approaches(self, task: "Task", timeout: float) -> ForbiddenApproaches: ...
