"""How often an item was chosen, whatever the request."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.data.splits import pair_codes
from rankcore.retrieval import visits
from rankcore.retrieval.base import FromEvents, Proposal, TrainingData
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.requests import Request


@dataclasses.dataclass(frozen=True)
class Popularity(FromEvents):
    """Scores an item by how many users chose it."""

    name: ClassVar[str] = "popularity"
    title: ClassVar[str] = "Popularity"

    values: np.ndarray

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> Self:
        logs = np.log1p(counts, dtype=np.float32)
        return cls(logs / max(logs.max(), 1))

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        """Count a user or an ESCI query once for an item, by their strongest event."""
        rows = data.known
        source = np.where(data.source[rows] >= 0, data.source[rows], -1 - rows)
        pairs, pair = np.unique(pair_codes(source, data.events.item[rows]), return_inverse=True)
        weights = visits.strongest(pair, data.events.weight[rows], len(pairs))
        return cls.of_counts(np.bincount(pairs.astype(np.int32), weights, len(data.items.ids)))

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.values, kind="stable")

    @functools.cached_property
    def _usual(self) -> np.float32:
        """The score of an item that was added since, which is neither a hit nor a flop."""
        return self.values.mean()

    @functools.cached_property
    def _score(self) -> Callable[[np.ndarray], np.ndarray]:
        return functools.partial(np.append(self.values, self._usual).take, mode="clip")

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.popular(row)]

    def _proposing(self, rows: np.ndarray) -> Proposal:
        scores = self.values[rows]
        return Proposal(rows, scores, self._score, float(scores[-1:].max(initial=self._usual)))

    def _proposal(self, request: Request, depth: int) -> Proposal:
        rows, looked = self._order[:0], 0
        while len(rows) < depth and looked < len(self._order):
            looked = 8 * looked or depth + len(request.barred)
            rows = self._order[:looked][request.permits(self._order[:looked])][:depth]
        return self._proposing(rows)

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        usual = self._proposing(self._order[:depth])
        for request in requests:
            is_free = request.allowed is None and not len(request.barred)
            yield usual if is_free else self._proposal(request, depth)
