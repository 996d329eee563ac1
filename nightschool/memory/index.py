"""Searching a published index: a set of flat arrays, stored as `.npz` with no pickle."""

import io
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nightschool.formats.methods import RELEVANCE_FLOOR
from nightschool.memory.deep_conf import FACTORS, NEUTRAL
from nightschool.memory.embedders import Vectors
from nightschool.memory.terms import terms

Array = NDArray[Any]

# Up to this many methods, every vector is compared. Past it, sign bits and BM25 each nominate a shortlist.
EXACT_UP_TO = 2_000
_SHORTLIST = 600
_TEXT_WEIGHT = 0.3
_TEXT_ALONE_WEIGHT = 1.2
# Puts a cosine of 0.25 with no word in common, about the best that an unrelated text gets, at the relevance floor.
_STEEPNESS = 1.4
_SHORT_QUERY = 3
_CONFIDENCE_SWAY = 0.2
_LINK_SWAY = 0.03
_ANCHORS = 3


@dataclass(frozen=True)
class Hit:
    """A method found for a query. `parts` has every signal that went into `score`."""

    id: str
    text: str
    score: float
    relevance: float
    scope: str
    parts: Mapping[str, float]
    records: Mapping[str, list[int]]
    """Successes and failures in this project, by task type; "" stands for none."""


def sign_codes(vectors: Array) -> Array:
    """One bit a dimension, as a row for each 64-bit word so that comparing them reads memory in order."""
    bits = np.packbits(vectors > 0, axis=1)
    return np.ascontiguousarray(np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64).T)


def idf(methods: int, holding: Any) -> Any:
    """1 for a term that one method has. Twenty imagined methods keep a small library's shared words from vanishing."""
    return np.log((methods + 21) / (holding + 0.5)) / math.log((methods + 21) / 1.5)


class Index:
    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = dict(arrays)
        header = json.loads(arrays["header"].tobytes())
        self.embedder: str | None = header["embedder"]
        self._weights = np.array([header["weights"][name] for name in FACTORS])
        self._boosts = np.array([header["boosts"].get(name, 0.0) for name in FACTORS])
        self._codes = sign_codes(arrays["vectors"])

    def __len__(self) -> int:
        return len(self._arrays["factors"])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            return cls(dict(arrays))

    def to_bytes(self) -> bytes:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **self._arrays)
        return buffer.getvalue()

    def search(self, query: str, vector: Vectors | None, k: int, *, without: Collection[str] = ()) -> list[Hit]:
        """The best `k` methods. `vector` is the query's under `self.embedder`, or None to match by text alone.

        Trust and links only scale relevance, within bounds, and a method over the floor outranks any under it.
        """
        if k <= 0 or not len(self):
            return []
        if vector is not None and len(vector) != self._arrays["vectors"].shape[1]:
            vector = None
        wanted = k + len(without)
        text, own_text = self._text_match(query)
        rows = self._shortlist(text, vector, max(wanted, _SHORTLIST))
        cosine, own_cosine, has_vector = self._cosines(rows, vector)
        relevance = _relevance(text[rows], cosine, has_vector)
        own_relevance = _relevance(own_text[rows], own_cosine, has_vector)

        factors = np.column_stack([relevance, self._arrays["factors"][rows]])
        confidence, boost = factors @ self._weights, (factors - NEUTRAL) @ self._boosts
        lift = self._lift(rows, relevance)
        score = relevance * (1 + _CONFIDENCE_SWAY * (confidence - NEUTRAL + boost) + lift)
        parts = {"bm25": text[rows], "cosine": cosine, "untaught": own_relevance, "deep_conf": confidence}
        parts |= dict(zip(FACTORS, factors.T, strict=True)) | {"boost": boost, "links": lift}

        hits = []
        for place in np.lexsort((-score, relevance <= RELEVANCE_FLOOR))[:wanted]:
            id, body, scope, records = self._entry(rows[place])
            if id not in without:
                shown = {name: float(values[place]) for name, values in parts.items()}
                hits.append(Hit(id, body, float(score[place]), float(relevance[place]), scope, shown, records))
        return hits[:k]

    def _entry(self, row: int) -> Any:
        start, end = self._arrays["entry_starts"][row : row + 2]
        return json.loads(self._arrays["entries"][start:end].tobytes())

    def _text_match(self, query: str) -> tuple[Array, Array]:
        """BM25 with and without the terms of solved queries, on a scale where 1 is about a match of every term."""
        known, starts = self._arrays["terms"], self._arrays["term_starts"]
        wanted = np.unique(np.array(terms(query), dtype=np.int64))
        places = np.searchsorted(known, wanted[np.isin(wanted, known[np.searchsorted(known[:-1], wanted)])])
        if not len(places):
            return np.zeros(len(self)), np.zeros(len(self))
        spans = [slice(starts[place], starts[place + 1]) for place in places]
        rows = np.concatenate([self._arrays["posting_rows"][span] for span in spans])
        weights = np.concatenate([self._arrays["posting_weights"][span] for span in spans])
        # A long query says much that no method repeats, so its later terms raise the bar by less.
        mass = float(self._arrays["idf"][places].sum()) + 0.5 * (len(wanted) - len(places))
        scale = math.sqrt(max(mass, 0.5) * min(max(mass, 0.5), _SHORT_QUERY))
        taught, own = (np.bincount(rows, column, len(self)) / scale for column in weights.T)
        return taught, own

    def _shortlist(self, text: Array, vector: Vectors | None, size: int) -> Array:
        if len(self) <= max(EXACT_UP_TO, size):
            return np.arange(len(self))
        rows = np.flatnonzero(text > 0)
        if len(rows) > size:
            rows = rows[np.argpartition(-text[rows], size)[:size]]
        if vector is None:
            return np.union1d(rows, np.arange(size - len(rows)))
        distance = np.zeros(len(self), dtype=np.int32)
        for words, word in zip(self._codes, sign_codes(vector[None]), strict=True):
            distance += np.bitwise_count(words ^ word)
        return np.union1d(rows, np.argpartition(distance, size)[:size])

    def _cosines(self, rows: Array, vector: Vectors | None) -> tuple[Array, Array, Array]:
        """With and without what solved queries taught, and which rows have a vector to compare."""
        if vector is None:
            return np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), dtype=bool)
        scales = self._arrays["scales"][rows]
        taught = np.einsum("ij,j->i", self._arrays["vectors"][rows].astype(np.float32), vector) * scales
        own, places = taught.copy(), self._arrays["untaught_places"][rows]
        places = places[was_taught := places >= 0]
        untaught = self._arrays["untaught_vectors"][places].astype(np.float32)
        own[was_taught] = np.einsum("ij,j->i", untaught, vector) * self._arrays["untaught_scales"][places]
        return taught, own, scales > 0

    def _lift(self, rows: Array, relevance: Array) -> Array:
        """Each method's strongest link to one of the best matches. A maximum, so that many links add nothing."""
        lift, starts = np.zeros(len(rows)), self._arrays["link_starts"]
        for anchor in np.argsort(-relevance, kind="stable")[:_ANCHORS]:
            span = slice(*starts[rows[anchor] : rows[anchor] + 2])
            if relevance[anchor] > RELEVANCE_FLOOR and span.start < span.stop:
                linked = self._arrays["link_rows"][span]
                places = np.searchsorted(rows[:-1], linked)
                pull = self._arrays["link_strengths"][span] * (rows[places] == linked) * relevance[anchor]
                np.maximum.at(lift, places, _LINK_SWAY * pull)
        return lift


def _relevance(text: Array, cosine: Array, has_vector: Array) -> Array:
    match = np.where(has_vector, np.maximum(cosine, 0) + _TEXT_WEIGHT * text, _TEXT_ALONE_WEIGHT * text)
    relevance: Array = -np.expm1(-_STEEPNESS * match)
    return relevance
