"""Simulated inputs of one size: files for the commands, and agents' work for the library."""

import json
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks.code import simulated_repository
from nightschool import Recorder, Task
from nightschool.planning.code import CodeWorld, replay
from nightschool.worlds import Constraint, Entity, Transition, WorldModel

_TOOLS = {"search": 0.6, "lookup": 0.95, "refund": 0.85, "notify": 0.99, "verify": 0.75, "export": 0.9}
_AGENTS = {"large": 0.9, "small": 0.75, "local": 0.6}
_ERRORS = "no {} matches order {}", "the {} service timed out after {} ms", "cannot update {} {}: it is closed"
_PROMPT = "Classify this ticket. You must answer in one word."
_SEARCHES = 200
_PATIENCE = 120


class Inputs:
    """The size is also the seed. The public methods are the library's steps, and each takes a project."""

    def __init__(self, size: int, folder: Path) -> None:
        self.size, self.folder, self._chance = size, folder, random.Random(size)
        self._words = ["".join(self._chance.choices("aeioubdklmnrst", k=7)) for _ in range(2_000)]
        self._write("runs.jsonl", self._run)
        self._write("methods.jsonl", lambda number: {"id": f"m{number}", "text": self._text(20)})
        (folder / "repo").mkdir()
        simulated_repository(folder / "repo", files=size // 5, commits=size // 5)
        self._batches = 0

    def call_tools(self, project: str) -> bool:
        return self._tasks(project, lambda task: self._call(task, self._chance.sample(list(_TOOLS), 4)))

    def order_tools(self, project: str) -> bool:
        return self._tasks(project, lambda task: self._call(task, task.order(self._chance.sample(list(_TOOLS), 4))))

    def advise(self, project: str) -> bool:
        rec = self._recorder(project)
        return all(rec.advise(rec.observe({"tokens": number}), _TOOLS) for number in range(self.size))

    def fail(self, project: str) -> bool:
        def work(task: Task) -> bool:
            with task.tool("search") as call:
                call.fail(self._error())
            return False

        return self._tasks(project, work)

    def ask_what_failed(self, project: str) -> bool:
        rec = self._recorder(project)
        asked = (rec.task(f"{self._batches}-{number}") for number in range(self.size // 10))
        return all(task.forbidden_approaches(_PATIENCE).current for task in asked) and bool(rec.common_failures())

    def spend(self, project: str) -> bool:
        def work(task: Task) -> bool:
            with task.spend("0.001", timeout=_PATIENCE) as call:
                call.settle(usd=self._chance.randint(1, 9) / 10_000)
            return self._chance.random() < 0.8

        return self._tasks(project, work)

    def prompt(self, project: str) -> bool:
        return self._tasks(project, lambda task: bool(task.prompt("triage", _PROMPT)) and self._chance.random() < 0.7)

    def route(self, project: str) -> bool:
        return self._tasks(project, lambda task: self._chance.random() < _AGENTS[task.route(_AGENTS)])

    def search(self, project: str) -> bool:
        rec = self._recorder(project)
        return all(rec.search(self._text(12), timeout=_PATIENCE) for _ in range(_SEARCHES))

    def propose(self, project: str) -> bool:
        world = WorldModel(
            transitions=[Transition(name="Refund", entity_type="Order", from_state="Paid", to_state="Refunded")],
            constraints=[Constraint(name="Window", applies_to="Refund", rule="days <= 30")],
            store=(rec := self._recorder(project)),
        )
        for name in map(str, range(self.size)):
            world.add_entity(
                Entity(id=name, type="Order", state="Paid", attributes={"days": self._chance.randint(0, 40)})
            )
            world.propose(entity_id=name, transition="Refund")
        return rec.flush(_PATIENCE)

    def predict_files(self, project: str) -> bool:
        return bool(CodeWorld(self.folder / "repo").predict_files("retry a request that timed out"))

    def replay(self, project: str) -> bool:
        return replay.evaluate(self.folder / "repo", last=20).commits == 20

    def _recorder(self, project: str) -> Recorder:
        rec = Recorder("bot", project=project, mode="shadow")
        assert rec.refresh(_PATIENCE)
        return rec

    def _tasks(self, project: str, work: Callable[[Task], bool]) -> bool:
        rec = self._recorder(project)
        self._batches += 1
        for number in range(self.size):
            with rec.task(f"{self._batches}-{number}", task_type=f"type-{number % 7}", approach="ask") as task:
                task.finish(success=work(task))
        return rec.flush(_PATIENCE)

    def _call(self, task: Task, tools: list[str]) -> bool:
        for tool in tools:
            with task.tool(tool) as call:
                if self._chance.random() > _TOOLS[tool]:
                    call.fail(self._error())
        return self._chance.random() < 0.8

    def _error(self) -> str:
        return self._chance.choice(_ERRORS).format(self._chance.choice(self._words[:50]), self._chance.randrange(10**6))

    def _text(self, words: int) -> str:
        return " ".join(self._chance.choices(self._words, k=words))

    def _run(self, number: int) -> object:
        messages: list[object] = [{"role": "user", "content": self._text(30)}]
        for tool in self._chance.sample(list(_TOOLS), 4):
            result = self._text(40) if self._chance.random() < _TOOLS[tool] else f"Error: {self._error()}"
            call = {"id": tool, "type": "function", "function": {"name": tool, "arguments": "{}"}}
            messages += [
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": tool, "content": result},
            ]
        return {"id": f"run-{number}", "messages": messages}

    def _write(self, name: str, record: Callable[[int], object]) -> None:
        (self.folder / name).write_text("".join(f"{json.dumps(record(number))}\n" for number in range(self.size)))
