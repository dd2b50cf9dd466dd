"""The product of a request's vector with each item's."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.signals import patches
from rankcore.signals.base import Change, Evidence, Proposal, top
from rankcore.signals.exact import ExactIndex
from rankcore.signals.requests import Request


@dataclasses.dataclass(frozen=True)
class Dense:
    name: ClassVar[str] = "towers"

    vectors: np.ndarray

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        return cls(evidence.vectors)

    @functools.cached_property
    def index(self) -> ExactIndex:
        return ExactIndex(patches.whole(self.vectors))

    def _score(self, vector: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.vectors[rows] @ vector

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        spare = max(len(request.barred) for request in requests)
        found = self.index.search(np.stack([request.vector for request in requests]), depth + spare)
        for request, scores, rows in zip(requests, *found, strict=True):
            kept = np.flatnonzero(request.permits(rows))[:depth]
            if len(kept) < depth and len(rows) < len(self.vectors):
                rows = np.flatnonzero(request.permits(np.arange(len(self.vectors))))
                scores = self._score(request.vector, rows)
                kept = top(rows, scores, depth)
            yield Proposal(rows[kept], scores[kept], functools.partial(self._score, request.vector))

    def update(self, change: Change) -> Self:
        return type(self)(patches.patched(self.vectors, change.rows, change.vectors))

    def settled(self) -> Self:
        return type(self)(patches.whole(self.vectors))
