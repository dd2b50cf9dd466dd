"""What was chosen for this request, or for the requests most like it."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import scipy.sparse

from rankcore.data.ragged import Ragged
from rankcore.data.schema import TASKS
from rankcore.data.tasks import Task
from rankcore.nn import whitening
from rankcore.retrieval.base import SILENCE, FromEvents, Needs, Proposal, TrainingData
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.links import NO_KEYS, Keys, Links, ManyKeys
from rankcore.retrieval.requests import Request

NEIGHBOURS = 20
COSINE_SHARPNESS, BM25_SHARPNESS = 10, 4


def _ballots(data: TrainingData) -> Iterable[tuple[str, pa.Array, Links]]:
    """Yield each task, its requests' texts, and their items, of which the most chosen has 1."""
    events, size = data.events, len(data.items.ids)
    texts = pa.concat_arrays([data.items.texts, events.queries])
    for task, name in enumerate(TASKS):
        rows = data.known[events.task[data.known] == task]
        if len(rows):
            asked, request = np.unique(events.request[rows], return_inverse=True)
            pairs = events.weight[rows], (request, events.item[rows])
            counts = scipy.sparse.csr_array(pairs, (len(asked), size))
            most = np.repeat(
                np.maximum.reduceat(counts.data, counts.indptr[:-1]), np.diff(counts.indptr)
            )
            yield (
                name,
                texts.take(asked),
                Links(Ragged(counts.indices, counts.indptr), counts.data / most, size),
            )


@dataclasses.dataclass(frozen=True)
class _Votes(FromEvents):
    """Scores an item by how often it was chosen for the training requests that `_voters` picks."""

    needs: ClassVar[Needs] = Needs.PAIRS
    chosen: dict[str, Links]  # By task, from its training requests.

    def _voters(self, task: str, requests: list[Request]) -> list[Keys]:
        raise NotImplementedError

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.picked(row) or facts.together(row)]

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        proposals = [SILENCE] * len(requests)
        for task, links in self.chosen.items():
            number = Task.named(task)
            places = [at for at, each in enumerate(requests) if each.task == number]
            if group := [requests[at] for at in places]:
                found = links.propose(group, ManyKeys.of(self._voters(task, group)), depth)
                for at, proposal in zip(places, found, strict=True):
                    proposals[at] = proposal
        return proposals


@dataclasses.dataclass(frozen=True)
class QueryClicks(_Votes):
    """Counts what was chosen for the same request, whatever its case and spaces."""

    name: ClassVar[str] = "query_clicks"
    title: ClassVar[str] = "Chosen for this request"

    texts: dict[str, pa.Array]

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        ballots = list(_ballots(data))
        return cls(
            {task: links for task, _, links in ballots}, {task: texts for task, texts, _ in ballots}
        )

    @functools.cached_property
    def _rows(self) -> dict[tuple[str, ...], list[int]]:
        rows: dict[tuple[str, ...], list[int]] = {}
        for task, texts in self.texts.items():
            for row, text in enumerate(texts.to_pylist()):
                rows.setdefault((task, *text.casefold().split()), []).append(row)
        return rows

    def _voters(self, task: str, requests: list[Request]) -> list[Keys]:
        found = (self._rows.get((task, *each.text.casefold().split())) for each in requests)
        return [
            (np.array(rows), np.full(len(rows), 1 / len(rows))) if rows else NO_KEYS
            for rows in found
        ]


@dataclasses.dataclass(frozen=True)
class SemanticQueryClicks(_Votes):
    """Counts what was chosen for the requests with the nearest whitened vectors."""

    name: ClassVar[str] = "semantic_query_clicks"
    title: ClassVar[str] = "Chosen for requests of like meaning"

    mean: np.ndarray
    kernel: np.ndarray
    indexes: dict[str, Dense]

    def _white(self, vectors: np.ndarray) -> np.ndarray:
        white = (vectors - self.mean) @ self.kernel
        return white / np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-12)

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        fitted = cls({}, *whitening.fit(data.vectors), {})
        for task, texts, links in _ballots(data):
            vectors = data.embed([(Task.named(task), text) for text in texts.to_pylist()])
            fitted.chosen[task], fitted.indexes[task] = links, Dense(fitted._white(vectors))
        return fitted

    def _voters(self, task: str, requests: list[Request]) -> list[Keys]:
        white = self._white(np.stack([request.vector for request in requests]))
        found = self.indexes[task].propose(
            [Request(Task.SIMILAR, "", vector=v) for v in white], NEIGHBOURS
        )
        weights = ((each.rows, np.exp(COSINE_SHARPNESS * each.scores)) for each in found)
        return [(rows, each / each.sum()) for rows, each in weights]


@dataclasses.dataclass(frozen=True)
class LexicalQueryClicks(_Votes):
    """Counts what was chosen for the requests with the most words in common."""

    name: ClassVar[str] = "lexical_query_clicks"
    title: ClassVar[str] = "Chosen for requests of like wording"

    indexes: dict[str, Bm25]

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        ballots = list(_ballots(data))
        plain = dataclasses.replace(data.keywords, forgiving=False, rare_words=False)
        indexes = {task: Bm25.build(texts, plain) for task, texts, _ in ballots}
        return cls({task: links for task, _, links in ballots}, indexes)

    def _voters(self, task: str, requests: list[Request]) -> list[Keys]:
        found = self.indexes[task].propose(
            [Request(Task.SIMILAR, each.text) for each in requests], NEIGHBOURS
        )
        weights = ((each.rows, each.scores**BM25_SHARPNESS) for each in found)
        return [(rows, each / max(each.sum(), 1)) for rows, each in weights]
