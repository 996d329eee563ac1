"""Searching the published index in this process. What is slow happens on other threads, so a caller can give up."""

import importlib.util
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from nightschool.exceptions import NightschoolError, StoreUnavailable
from nightschool.formats import method_indexes as copies
from nightschool.formats.advice import FROZEN
from nightschool.formats.methods import FORMAT, GLOBAL, MethodAdvice, key_of
from nightschool.recorder.containment import warn_once
from nightschool.recorder.courier import importing
from nightschool.recorder.link import Link
from nightschool.recorder.round_trips import seconds_until

if TYPE_CHECKING:
    from nightschool.memory.embedders import Embedder, Vectors
    from nightschool.memory.index import Hit, Index

T = TypeVar("T")

_FETCH_SECONDS = 60.0
_RETRY_SECONDS = 10.0


class _Job(Future[T]):
    """Work on a thread of its own. `key` says what it is for."""

    def __init__(self, work: Callable[[], T], key: object = None) -> None:
        super().__init__()
        self.key, self._started = key, time.monotonic()
        try:
            threading.Thread(target=self._run, args=(work,), name="nightschool-methods", daemon=True).start()
        except RuntimeError:
            self.set_exception(NightschoolError("no thread can be started"))

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self.set_result(work())
        except Exception as error:
            self.set_exception(error)

    def serves(self, key: object) -> bool:
        """False for other work, and for a failure that is due another try."""
        has_failed = self.done() and self.exception() is not None
        return self.key == key and not (has_failed and time.monotonic() > self._started + _RETRY_SECONDS)

    def result_by(self, deadline: float) -> T | None:
        if not self.done() and not wait([self], seconds_until(deadline)).done:
            return None
        if isinstance(error := self.exception(), NightschoolError):
            warn_once(f"method search goes on with what it has: {error}")
            return None
        return self.result()


class Searcher:
    """One project's index and its embedder, shared by the recorders of a process."""

    def __init__(self, link: Link, project: str) -> None:
        self._link = link
        self.keys = [key_of(project), key_of(GLOBAL)]
        self._index: Index | None = None
        self._loading: _Job[Index] | None = None
        self._embedder: _Job[Embedder] | None = None

    def published(self) -> tuple[str, MethodAdvice] | None:
        """The project's advice, which includes the global methods, or the global advice if it has none yet."""
        for key, advice in zip(self.keys, self._link.advice_for(self.keys), strict=True):
            if advice == FROZEN:
                break
            if advice.body and advice.body["format"] == FORMAT:
                return key.project, advice.body
        return None

    def search(self, query: str, k: int, deadline: float, without: Collection[str] = ()) -> "list[Hit]":
        if (index := self._current(deadline)) is None:
            return []
        return index.search(query, self._vector(index, query, deadline), k, without=without)

    def warm_up(self, deadline: float) -> bool:
        """Load the index and the model. Only this may download the model, and it goes on past the deadline."""
        if (index := self._current(deadline)) and (name := index.embedder):
            is_loaded = self._model(name, deadline, download=False) is not None
            if not is_loaded and seconds_until(deadline):
                self._model(name, deadline, download=True)
        return index is not None

    def _current(self, deadline: float) -> "Index | None":
        """The published index or, until that has been loaded, the one before."""
        if (published := self.published()) is None or not published[1]["methods"]:
            self._index = self._loading = None
            return None
        project, digest = published[0], published[1]["index"]
        if not ((job := self._loading) and job.serves(digest)):
            job = self._loading = _Job(partial(self._load, project, digest), digest)
        self._index = job.result_by(deadline) or self._index
        return self._index

    def _load(self, project: str, digest: str) -> "Index":
        if not all(map(importlib.util.find_spec, ("numpy", "py_rust_stemmers"))):
            raise NightschoolError("it needs the memory extra. In a checkout, run: pip install '.[memory]'")
        with importing:
            from nightschool.memory.index import Index

        home = self._link.home
        if (data := copies.read(home.root / copies.FOLDER, project, digest)) is None:
            query = "SELECT * FROM nightschool_agent.read_method_index(%s, %s, %s)"
            parts = bytearray()
            # In parts, because the driver holds several copies of whatever it reads.
            while rows := self._link.round_trips.query(query, (project, digest, len(parts)), _FETCH_SECONDS):
                parts += rows[0][0]
            data = bytes(parts)
            del parts
            if copies.digest_of(data) != digest:
                raise StoreUnavailable("the store no longer has this index; a newer one is on its way")
            with suppress(OSError):
                copies.write(home.folder(copies.FOLDER), project, data)
        return Index.from_bytes(data)

    def _vector(self, index: "Index", query: str, deadline: float) -> "Vectors | None":
        if not (index.embedder and (model := self._model(index.embedder, deadline, download=False))):
            return None
        # A hosted embedder may not answer.
        vectors = _Job(partial(model, [query])).result_by(deadline)
        return None if vectors is None else vectors[0]

    def _model(self, name: str, deadline: float, *, download: bool) -> "Embedder | None":
        job = self._embedder
        if job and job.serves((name, True)):
            # A request does not wait for a download.
            return job.result_by(deadline if download else 0.0)
        if download or not (job and job.serves((name, False))):
            job = self._embedder = _Job(partial(_embedder, name, download), (name, download))
        return job.result_by(deadline) if job else None


def _embedder(name: str, download: bool) -> "Embedder":
    from nightschool.memory import embedders

    # Advice is data. It must not be able to choose the code that an agent runs.
    if embedders.is_plug_in(name) and os.environ.get("NIGHTSCHOOL_EMBEDDER") != name:
        raise NightschoolError(f"the index was embedded by {name}; set NIGHTSCHOOL_EMBEDDER={name} to allow it here")
    return embedders.load(name, download=download)


@cache
def searcher_of(link: Link, project: str) -> Searcher:
    return Searcher(link, project)


# A child has none of the threads that its parent's jobs wait for.
os.register_at_fork(after_in_child=searcher_of.cache_clear)
