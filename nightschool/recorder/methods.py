"""Adding methods, finding them, and offering them to a task."""

import random
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from nightschool.exceptions import StoreUnavailable
from nightschool.formats import events
from nightschool.formats.methods import CANDIDATES, GLOBAL, MAX_QUERY, checked_method
from nightschool.formats.text import identifier, printable
from nightschool.home import Home
from nightschool.recorder.containment import contained
from nightschool.recorder.method_search import Searcher, searcher_of
from nightschool.recorder.round_trips import seconds_until

if TYPE_CHECKING:
    from nightschool.memory.index import Hit
    from nightschool.recorder.core import Recorder
    from nightschool.recorder.task import Task

_BARRED_AT = 2
_BARS_SECONDS = 1.0
_REMEMBERED_TASKS = 4_096
# No tokenizer is at hand, and English takes about 4 bytes a token, so this errs on the short side.
_BYTES_A_TOKEN = 3
_ERROR_LENGTH = 200
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_chance = random.SystemRandom()


@dataclass(frozen=True)
class Offer:
    """It is false, and renders as nothing, when no method is relevant."""

    primary: "Hit | None" = None
    context: "Sequence[Hit]" = ()

    def __bool__(self) -> bool:
        return self.primary is not None

    def render(self) -> str:
        """Text for a prompt. Each method is quoted, so that its text cannot pass for a heading."""
        if self.primary is None:
            return ""
        titled = [("[PRIMARY] Recommended Pattern", self.primary)]
        titled += [("[CONTEXT] Alternative Pattern", hit) for hit in self.context]
        return "\n\n".join(f"{title} (id: {printable(hit.id)})\n{_quoted(hit.text)}" for title, hit in titled)


def _quoted(text: str) -> str:
    shown = _CONTROL.sub(lambda found: printable(found[0]), text)
    return "\n".join(f"> {line}".rstrip() for line in shown.splitlines())


@cache
def _blame_of(home: Home, project: str) -> dict[str, dict[str, list[str]]]:
    """By task and turn, the methods of this process's content failures, which the store may not have yet."""
    return {}


class Methods:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self._journal, self._link = recorder, recorder._journal, recorder._link
        self._blame = _blame_of(self._link.home, recorder.project)

    @property
    def _searcher(self) -> Searcher:
        return searcher_of(self._link, self._recorder.project)

    def follow(self) -> None:
        for key in self._searcher.keys:
            self._link.shelf.follow(key)

    def warm_up(self, deadline: float) -> bool:
        """Load what search needs, and return whether there are methods to search."""
        with contained():
            return self._recorder.mode != "off" and self._searcher.warm_up(deadline)
        return False

    def add(self, text: str, *details: object) -> str | None:
        with self._journal.refusing():
            if self._recorder.project == GLOBAL:
                raise ValueError("an agent cannot add a global method; use `nightschool methods add --global`")
            fields = checked_method(text, *details, masked=self._journal.text)
            if fields["text"] in ("", "<withheld>"):
                raise ValueError("`scrub` left nothing of a method's text")
            self._journal.write("method", at=events.now(), **fields)
            return str(fields["id"])
        return None

    def search(self, query: str, k: int, timeout: float) -> "list[Hit]":
        with contained():
            return self._searcher.search(self._masked(query), k, time.monotonic() + timeout)
        return []

    async def asearch(self, query: str, k: int, timeout: float) -> "list[Hit]":
        import asyncio

        return await asyncio.to_thread(self.search, query, k, timeout)

    def offer(self, task: "Task", query: str, timeout: float) -> Offer:
        with contained():
            deadline, query = time.monotonic() + timeout, self._masked(query)
            if (published := self._searcher.published()) and published[1]["methods"]:
                hits = self._searcher.search(query, CANDIDATES, deadline, self._barred(task, deadline))
                return self._choose(task, query, hits) if hits else Offer()
        return Offer()

    async def aoffer(self, task: "Task", query: str, timeout: float) -> Offer:
        import asyncio

        return await asyncio.to_thread(self.offer, task, query, timeout)

    def _masked(self, query: str) -> str:
        """A query is matched as it will be stored, and a hosted embedder sees no secret."""
        return (self._journal.text(query) or "")[:MAX_QUERY]

    def _choose(self, task: "Task", query: str, hits: "list[Hit]") -> Offer:
        from nightschool.memory.tournament import choose

        if not (chosen := choose(hits, task.task_type, _chance)):
            return Offer()
        if task.id is not None and task._turn is not None:
            task._primaries.append(chosen[0].id)
            ids = [hit.id for hit in chosen]
            self._journal.write(
                "method_offer", at=events.now(), task=task.id, turn=task._turn, query=query, methods=ids
            )
        return Offer(chosen[0], chosen[1:])

    def _barred(self, task: "Task", deadline: float) -> set[str]:
        """Where the store has an attempt's outcome it is right, since it also has what was reported elsewhere."""
        blamed = self._blame.get(task.id or "", {}).copy()
        with suppress(StoreUnavailable):
            for turns, ids in self._link.round_trips.query(
                "SELECT * FROM nightschool_agent.blamed_methods(%s, %s)",
                (self._recorder.project, task.id),
                min(seconds_until(deadline) / 2, _BARS_SECONDS),
            ):
                blamed |= {turn.hex: [] for turn in turns} | {turns[0].hex: ids}
        failures = Counter(id for ids in blamed.values() for id in set(ids))
        return {id for id, count in failures.items() if count >= _BARRED_AT}

    def finished(self, task: "Task", success: bool | None, used: Iterable[object]) -> list[str]:
        """Remember whom a content failure counts against. Return `used` as ids, since it may be read only once."""
        ids: list[str] = []
        is_one = isinstance(used, str) or hasattr(used, "id")
        with self._journal.refusing():
            ids = [identifier(getattr(one, "id", one)) for one in ([used] if is_one else used or ())]
        if success in (False,) and task.id is not None and task._turn is not None and (ids or task._primaries):
            if not self._recorder._errors.memory.last_fault(task._turn).infrastructure:
                self._blame.setdefault(task.id, {})[task._turn] = ids or task._primaries
            for oldest in list(self._blame)[:-_REMEMBERED_TASKS]:
                self._blame.pop(oldest, None)
        return ids

    def knowledge_pack(self, max_tokens: int) -> str:
        with contained():
            if published := self._searcher.published():
                body, room = published[1], max_tokens * _BYTES_A_TOKEN
                lines = [f"- {error[:_ERROR_LENGTH]!r}" for error in body["errors"]]
                share = room // 3 if body["best"] else room
                errors = _section("Errors that are common in this project, as quoted data:", lines, share)
                methods = [f"-{_quoted(text)[1:]}".replace("\n>", "\n ") for text in body["best"]]
                return _section("Methods for this project, best first:", methods, room - len(errors.encode())) + errors
        return ""


def _section(title: str, items: Iterable[str], room: int) -> str:
    """The title and as many whole items as fit in `room` bytes, or nothing if none does."""
    lines, room = [], room - len(title) - 1
    for item in items:
        if (size := len(item.encode()) + 1) <= room:
            lines.append(item)
            room -= size
    return "\n".join([title, *lines, ""]) if lines else ""
