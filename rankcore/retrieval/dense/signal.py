"""The product of a request's vector with each item's."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rankcore.data.tasks import Task
from rankcore.io import records
from rankcore.retrieval import patches
from rankcore.retrieval.base import Change, Needs, Proposal, TrainingData, top
from rankcore.retrieval.dense import clusters, scan
from rankcore.retrieval.dense.clusters import Clusters
from rankcore.retrieval.dense.exact import ExactIndex
from rankcore.retrieval.dense.scan import Query
from rankcore.retrieval.dense.sketch import Sketch
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.memo import Memo
from rankcore.retrieval.requests import Request
from rankcore.runtime import devices

MAX_SPARE = 128  # So many barred rows are made up for by searching deeper; more, by flags.


class _Stored:
    """The vectors from before any update, whose means of search all later catalogues share."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors

    @functools.cached_property
    def on_devices(self) -> ExactIndex:
        return ExactIndex(self.vectors)

    @functools.cached_property
    def exact(self) -> Any:
        return scan.of(self.vectors) if devices.on_cpu() else self.on_devices

    @functools.cached_property
    def sketch(self) -> Sketch | None:
        return Sketch(self.vectors) if devices.on_cpu() and scan.is_large(self.vectors) else None


def _probes(data: TrainingData) -> np.ndarray:
    """Return the vectors of some of the distinct requests that users made."""
    events, items = data.events, data.items
    rows = data.known[events.task[data.known] >= 0]
    pairs = np.unique(np.stack([events.task[rows], events.request[rows]], axis=1), axis=0)
    size, asked = len(items.ids), []
    for task, row in np.random.default_rng(0).permutation(pairs)[: clusters.PROBES].tolist():
        asked.append(
            (task, (items.texts[row] if row < size else events.queries[row - size]).as_py())
        )
    return data.embed(asked)


@dataclasses.dataclass(frozen=True)
class Dense:
    """Scores an item by the product of its vector with the request's."""

    name: ClassVar[str] = "text_similarity"
    title: ClassVar[str] = "Text vectors"
    needs: ClassVar[Needs] = Needs.PAIRS  # Their requests tune an approximate index.

    vectors: np.ndarray
    # With `probes`, on which its recall is measured, storing it builds an approximate index.
    probes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))
    clusters: Clusters = dataclasses.field(default_factory=Clusters)
    approximate: bool = False  # Only a predictor turns it on, so that evaluation is exact.
    memo: Memo = records.transient(Memo)

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        if not clusters.suits(*data.vectors.shape):
            return cls(data.vectors)
        probes = _probes(data)
        enough = len(probes) >= clusters.PROBES // 4
        return cls(data.vectors, probes) if enough else cls(data.vectors)

    @property
    def _stored(self) -> _Stored:
        return self.memo(_Stored, patches.base(self.vectors))

    @property
    def index(self) -> ExactIndex:
        """The index of the vectors from before any update."""
        return self._stored.on_devices

    @property
    def sketch(self) -> Sketch | None:
        """What bounds the scores, where that is cheaper than a search."""
        return None if self.approximate else self._stored.sketch

    @functools.cached_property
    def _changed(self) -> np.ndarray:
        """The rows whose vectors updates have given."""
        return patches.rows_of(patches.layers(self.vectors))

    @functools.cached_property
    def _unchanged(self) -> np.ndarray:
        flags = np.ones(len(self.vectors), bool)
        flags[self._changed] = False
        return flags

    def _query(self, request: Request, depth: int) -> Query:
        """Return the request as a query of those stored vectors that no update has replaced."""
        allowed, spare = request.allowed, len(request.barred)
        if len(self._changed) or spare > MAX_SPARE:
            allowed = self._unchanged & (self._unchanged if allowed is None else allowed)
            allowed[request.barred], spare = False, 0
        size = len(self._stored.vectors)
        return Query(request.vector, None if allowed is None else allowed[:size], depth + spare)

    def _shortlists(self, queries: list[Query]) -> Iterator[np.ndarray]:
        found = [self.clusters.shortlist(each) if self.approximate else None for each in queries]
        rest = [query for query, rows in zip(queries, found, strict=True) if rows is None]
        exact = self._stored.exact.shortlists(rest) if rest else iter(())
        return (next(exact) if rows is None else rows for rows in found)

    def _best_changed(self, request: Request, depth: int) -> np.ndarray:
        rows, scores = self._changed, np.empty(len(self._changed), np.float32)
        for layer in patches.layers(self.vectors):
            scores[np.searchsorted(rows, layer.rows)] = layer.values @ request.vector
        return rows[scan.contenders(scores, Query(request.vector, request.permits(rows), depth))]

    def scores(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Multiply row by row, so that a score does not depend on which others are asked for."""
        return np.vecdot(self.vectors[rows], vector)

    def ceilings(self, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        """Yield for each request a number for each item that its score does not exceed."""
        assert self.sketch
        vectors = np.array([request.vector for request in requests], np.float32)
        for vector, stored in zip(vectors, self.sketch.ceilings(vectors), strict=True):
            yield patches.overlaid(stored, self.vectors, functools.partial(np.vecdot, vector))

    def _score(
        self, vector: np.ndarray, known: np.ndarray, scores: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Fetching a vector costs more than its product, so `known` rows keep their `scores`."""
        if not len(known):
            return self.scores(rows, vector)
        places = np.minimum(np.searchsorted(known, rows), len(known) - 1)
        result, new = scores[places], known[places] != rows
        result[new] = self.scores(rows[new], vector)
        return result

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        queries = [self._query(request, depth) for request in requests]
        for request, rows in zip(requests, self._shortlists(queries), strict=True):
            rows = np.sort(rows[request.permits(rows)])
            scores = np.vecdot(self._stored.vectors[rows], request.vector)
            score = functools.partial(self._score, request.vector, rows, scores)
            if len(self._changed):
                changed = self._best_changed(request, depth)
                rows, scores = np.append(rows, changed), np.append(scores, score(changed))
            best = top(rows, scores, depth)
            yield Proposal(rows[best], scores[best], score)

    def reasons(self, facts: Facts, row: int) -> Reasons:
        task, (anchors, _) = facts.request.task, facts.anchors
        if self.name != Dense.name or task == Task.COMPLEMENT:  # Nearness is not likeness there.
            return facts.plain(row)
        if task == Task.SEARCH:
            near = "close in meaning" if facts.is_near(row) else "among the nearest"
            return [facts.words(row) or f"{near} to your search"]
        if len(facts.request.items) == 1:
            return [facts.words(row) or "has a related description"]
        if not len(anchors) or row in anchors:
            return [facts.own(row)]
        nearest = anchors[np.argmax(self.vectors[anchors] @ self.vectors[row])]
        return [f"related to {facts.title(nearest)}"]

    def patched(self, rows: np.ndarray, vectors: np.ndarray) -> Self:
        return dataclasses.replace(self, vectors=patches.patched(self.vectors, rows, vectors))

    def update(self, change: Change) -> Self:
        return self.patched(change.rows, change.vectors)

    def serving(self) -> Self:
        """Turn the approximate index on, if there is one and a CPU would otherwise search."""
        if self.approximate or not (self.clusters.lists and devices.on_cpu() and clusters.usable()):
            return self
        return dataclasses.replace(self, approximate=True)

    def settled(self) -> Self:
        """Return the signal as it is stored: in one piece, and indexed if it is to be."""
        vectors, index = patches.whole(self.vectors), self.clusters

        def best(probes: np.ndarray) -> np.ndarray:
            return ExactIndex(vectors).search(probes, clusters.AT)[1]

        if not len(self.probes) or not clusters.usable():
            return type(self)(vectors, self.probes)
        if not index.lists:
            index = Clusters.build(vectors, self.probes, best)
        elif len(self._changed):
            index = index.changed(vectors, self._changed, self.probes, best)
        return type(self)(vectors, self.probes, index) if index.lists else type(self)(vectors)
