"""Requests that are ranked together, and proposals from a matrix of their scores.

Axes: B requests, N items.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from rankcore.retrieval.base import SILENCE, Proposal, among
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.memo import lazy
from rankcore.retrieval.requests import Request

NARROW = 2**14  # Up to so many items, a score for each costs less than sorting the few that count.
POSITIVE = np.finfo(np.float32).tiny
GROUPS = 4  # For each score that is wanted.


class Batch(list[Request]):
    """A list of requests, which counts their histories once for all signals."""

    @staticmethod
    def of(requests: Sequence[Request]) -> "Batch":
        return requests if isinstance(requests, Batch) else Batch(requests)

    @lazy
    def habits(self) -> Habits:
        return Habits([request.history for request in self])

    def with_vectors(self, vectors: np.ndarray) -> "Batch":
        batch = Batch(each._replace(vector=v) for each, v in zip(self, vectors, strict=True))
        vars(batch).update(vars(self))
        return batch


def best(scores_BxN: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of each row's `count` best positive float32 scores.

    They come by row and then best first. Of equal scores, the lower column comes first.
    """
    (size, width), groups = scores_BxN.shape, GROUPS * count
    floors_Bx1 = np.full((1, 1), POSITIVE)
    if groups <= width:  # At least `count` scores reach the count-th highest of groups' maxima.
        maxima = scores_BxN[:, : width - width % groups].reshape(size, -1, groups).max(1)
        floors_Bx1 = np.maximum(np.sort(maxima)[:, -count, None], POSITIVE)
    near = (scores_BxN >= floors_Bx1).ravel().nonzero()[0]
    rows, bits = near // width, width.bit_length()
    # Positive floats sort as their bits do, and one key sorts ten times faster than three.
    falling = np.iinfo(np.int32).max - scores_BxN.take(near).view(np.int32)
    keys = np.sort((rows << 31 | falling) << bits | near - rows * width)
    kept = np.arange(len(rows)) - rows.searchsorted(np.arange(size))[rows] < count
    return rows[kept], keys[kept] & (1 << bits) - 1


def from_table(requests: Sequence[Request], scores_BxN: np.ndarray, depth: int) -> list[Proposal]:
    """Propose by positive scores. A row past the table's end scores as its last column does."""
    width, permitted = scores_BxN.shape[1], scores_BxN
    for at, request in enumerate(requests):
        if request.allowed is not None or len(request.barred):
            permitted = permitted.copy() if permitted is scores_BxN else permitted
            permitted[at, request.barred[request.barred < width]] = 0
            if request.allowed is not None:
                permitted[at, : len(request.allowed)] *= request.allowed[:width]
    owners, rows = best(permitted, depth)
    scores = scores_BxN[owners, rows]
    spans = itertools.pairwise(owners.searchsorted(np.arange(len(requests) + 1)).tolist())
    return [
        Proposal(rows[start:end], scores[start:end], functools.partial(every.take, mode="clip"))
        for (start, end), every in zip(spans, scores_BxN, strict=True)
    ]


def from_entries(
    requests: Sequence[Request],
    offsets: np.ndarray,
    rows: np.ndarray,
    scores: np.ndarray,
    depth: int,
) -> list[Proposal]:
    """Propose by sums: request b adds the `scores` from `offsets[b]` on to those `rows`."""
    if not len(rows):
        return [SILENCE] * len(requests)
    width = int(rows.max()) + 2  # The last column stays 0.
    entries = scores.astype(np.float32, copy=False), rows, offsets.astype(rows.dtype, copy=False)
    sums = scipy.sparse.csr_array(entries, (len(requests), width), copy=width > NARROW)
    if width <= NARROW:
        return from_table(requests, sums.toarray(), depth)
    sums.sum_duplicates()
    spans = itertools.starmap(slice, itertools.pairwise(sums.indptr))
    return [
        among(request, sums.indices[span], sums.data[span], depth)
        for request, span in zip(requests, spans, strict=True)
    ]
