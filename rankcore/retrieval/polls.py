"""One round of asking the signals for candidates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from rankcore.retrieval import blend, pruning
from rankcore.retrieval.base import Signal
from rankcore.retrieval.batches import Batch
from rankcore.retrieval.blend import Blend, Candidates, Weights
from rankcore.retrieval.requests import Request

ONE_SIGNAL_DEPTH = 64
DEEPER = 8  # Each further round asks for so many times the candidates.
Names = tuple[str, ...]  # Of signals.


class Poll(NamedTuple):
    """Which signals are asked for candidates, and for how many each."""

    names: Names
    depth: int
    best: tuple[Weights, int] | None = None  # Given if only so many best of this sum will be read.

    @classmethod
    def first(cls, names: Names, depth: int) -> Self:
        return cls(names, ONE_SIGNAL_DEPTH if len(names) == 1 else depth)

    def deeper(self) -> Self:
        return self._replace(depth=DEEPER * self.depth)

    def pruned(self, chosen: Blend, k: int) -> Self:
        """Let the round leave out what cannot be among a search's best `k`, if that may pay."""
        if isinstance(chosen, Weights) and pruning.suits(chosen, k, self.depth):
            return self._replace(best=(chosen, k))
        return self

    def candidates(
        self, signals: Mapping[str, Signal], asked: Sequence[Request], vectors: np.ndarray
    ) -> list[Candidates]:
        named = {name: signals[name] for name in self.names}
        requests = Batch.of(asked).with_vectors(vectors)
        if self.best:
            return pruning.gather(named, requests, self.depth, *self.best)
        return list(blend.gather(named, requests, self.depth))
