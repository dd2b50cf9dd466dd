"""How often an item was chosen, whatever the request."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.data.splits import pair_codes
from rankcore.signals import visits
from rankcore.signals.base import Change, Evidence, Proposal
from rankcore.signals.requests import Request


@dataclasses.dataclass(frozen=True)
class Popularity:
    name: ClassVar[str] = "popularity"

    values: np.ndarray  # From 0 to 1.

    @classmethod
    def of_counts(cls, counts: np.ndarray) -> Self:
        logs = np.log1p(counts, dtype=np.float32)
        return cls(logs / max(logs.max(), 1))

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        """A user or an ESCI query counts once for an item."""
        rows = evidence.known
        source = np.where(evidence.source[rows] >= 0, evidence.source[rows], -1 - rows)
        items = np.unique(pair_codes(source, evidence.events.item[rows])).astype(np.int32)
        return cls.of_counts(np.bincount(items, minlength=len(evidence.items.ids)))

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.values, kind="stable")

    @functools.cached_property
    def _prior(self) -> np.float32:
        """Of an item that was added since: neither a hit nor a flop."""
        return self.values.mean()

    def _score(self, rows: np.ndarray) -> np.ndarray:
        return np.where(rows < len(self.values), self.values.take(rows, mode="clip"), self._prior)

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        for request in requests:
            rows, looked = self._order[:0], 0
            while len(rows) < depth and looked < len(self._order):
                looked = 8 * looked or depth + len(request.barred)
                rows = self._order[:looked][request.permits(self._order[:looked])][:depth]
            yield Proposal(rows, self.values[rows], self._score)

    def update(self, change: Change) -> Self:
        return self


class Recent(Popularity):
    """What is popular now. Its scale does not depend on the log's length."""

    name: ClassVar[str] = "recent"
    HALF_LIFE = 0.04  # As a share of the visits.

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        counts = visits.recency(evidence.visits.times, cls.HALF_LIFE) @ evidence.visits.items
        return cls.of_counts(counts / max(counts.mean(), 1e-9))
