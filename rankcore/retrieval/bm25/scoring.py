"""BM25's formula with Pyserini's parameters, in Lucene's variant."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rankcore.data.ragged import Ragged
from rankcore.retrieval.bm25.segments import Segment
from rankcore.retrieval.bm25.sums import NO_SCORES, Scores, combined

K1, B = 0.9, 0.4


def rarity(holders: int, size: int) -> float:
    """Return the inverse document frequency."""
    return math.log(1 + (size - holders + 0.5) / (holders + 0.5))


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Weighs a term when it is first asked for, since any change of an item changes all weights."""

    segments: Sequence[Segment]
    size: int
    _weighed: dict[str, Scores] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """Each item's number of terms."""
        lengths = np.zeros(self.size, np.int32)
        for segment in self.segments:
            lengths[segment.rows] = segment.lengths
        return lengths

    def term(self, term: str) -> Scores:
        if term in self._weighed:
            return self._weighed[term]
        found = [segment.with_term(term) for segment in self.segments if term in segment.terms]
        if not any(len(rows) for rows, _, _ in found):
            return NO_SCORES  # Not kept, for there is no end to the terms that no item has.
        rows, counts, lengths = map(np.concatenate, zip(*found, strict=True))
        mean_length = sum(segment.length for segment in self.segments) / self.size
        saturated = counts / (K1 * (1 - B + B * lengths / mean_length) + counts)
        weights = np.float32(rarity(len(rows), self.size)) * saturated
        return self._weighed.setdefault(term, Scores(rows, weights.astype(np.float32), self.size))

    def any_of(self, term: str | None, others: Mapping[str, float]) -> Scores:
        """Return each item's best score of `term` and of `others`, which come with their worth.

        The others count as being as common as the commonest, or the least likely would score most.
        """
        parts = [NO_SCORES if term is None else self.term(term)]
        if not others:
            return parts[0]
        shared = rarity(max(map(len, [*parts, *map(self.term, others)])), self.size)
        for other, worth in others.items():
            scores = self.term(other)
            parts.append(scores.times(worth * shared / rarity(len(scores), self.size)))
        return combined(np.maximum, parts, self.size)

    def total(self, parts: Sequence[Scores]) -> Scores:
        return combined(np.add, parts, self.size)


def counts_behind(postings: Ragged, weights: np.ndarray, size: int) -> np.ndarray:
    """Return how often each item has each term, for an index that stored only the weights.

    A weight is rarity * count / (count + damping), where an item's damping is K1 * (1 - B) plus a
    multiple of its length. That multiple is the one which makes the mean damping K1.
    """
    from scipy.optimize import brentq

    if not len(weights):
        return np.zeros(0, np.int32)
    rarities = np.array([rarity(holders, size) for holders in postings.lengths.tolist()])
    ratios = weights / (np.repeat(rarities, postings.lengths) - weights)  # Count over damping.
    sums = np.bincount(postings.values, ratios, size)  # Length over damping.
    shares = sums / sums.max()

    def dampings(multiple: float) -> np.ndarray:
        return K1 * (1 - B) / (1 - multiple * shares)

    multiple = brentq(lambda guess: dampings(guess).mean() - K1, 0, 1 - 1e-12)
    return np.rint(ratios * dampings(multiple)[postings.values]).astype(np.int32)
