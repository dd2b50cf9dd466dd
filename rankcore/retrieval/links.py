"""Weighted links from keys to items: a sparse matrix that can be stored."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from rankcore.data.ragged import Ragged
from rankcore.retrieval import batches
from rankcore.retrieval.base import Proposal
from rankcore.retrieval.requests import NO_ROWS, Request

Keys = tuple[np.ndarray, np.ndarray]  # Some keys, and how much each counts.
NO_KEYS: Keys = NO_ROWS, np.zeros(0, np.float32)
KEPT = 200  # Links of a key.
PRODUCTS_AT_A_TIME = 10_000_000


class ManyKeys(NamedTuple):
    """The keys of several requests. Request b has those from `offsets[b]` to `offsets[b + 1]`."""

    offsets: np.ndarray
    keys: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, each: Sequence[Keys]) -> "ManyKeys":
        keys, weights = (np.concatenate(side) for side in zip(NO_KEYS, *each, strict=True))
        return cls(np.cumsum([0, *(len(keys) for keys, _ in each)]), keys, weights)


def strongest(items: np.ndarray, weights: np.ndarray, count: int = KEPT) -> Keys:
    kept = np.argpartition(-weights, count)[:count] if len(items) > count else np.arange(len(items))
    kept = kept[weights[kept] > 0]
    return items[kept], weights[kept]


def nearest(
    likeness: np.ndarray, count: int, sharpness: float = 1, shares: bool = True
) -> scipy.sparse.csr_array:
    """Keep each row's `count` largest positive entries off the diagonal, raised to `sharpness`."""
    rows, columns = batches.best(np.ascontiguousarray(likeness, np.float32), count + 1)
    weights = likeness[rows, columns] ** sharpness * (rows != columns)
    if shares:
        weights /= np.bincount(rows, weights)[rows] + 1e-12
    return scipy.sparse.csr_array((weights, (rows, columns)), likeness.shape)


@dataclasses.dataclass(frozen=True)
class Links:
    items: Ragged
    weights: np.ndarray
    size: int  # Of the catalogue.

    @classmethod
    def of(cls, rows: Sequence[Keys], size: int) -> Self:
        offsets, items, weights = ManyKeys.of(rows)
        return cls(Ragged(items.astype(np.int32), offsets), weights.astype(np.float32), size)

    @classmethod
    def among(cls, items: np.ndarray, matrix: scipy.sparse.csr_array, size: int) -> Self:
        """Make links from a square matrix over some ascending `items`."""
        lengths = np.zeros(size, int)
        lengths[items] = np.diff(matrix.indptr)
        linked = Ragged.from_lengths(items[matrix.indices].astype(np.int32), lengths)
        return cls(linked, matrix.data.astype(np.float32), size)

    @classmethod
    def between_items(cls, left: scipy.sparse.csr_array, right: scipy.sparse.csr_array) -> Self:
        """Keep the strongest of `left @ right` off its diagonal, never holding it whole."""
        work = np.cumsum((left != 0) @ np.diff(right.indptr).astype(np.int64))
        starts = np.unique(work // PRODUCTS_AT_A_TIME, return_index=True)[1].tolist()
        rows = []
        for start, end in zip(starts, [*starts[1:], len(work)], strict=True):
            block = left[start:end] @ right
            for row in range(end - start):
                span = slice(block.indptr[row], block.indptr[row + 1])
                items = block.indices[span]
                rows.append(strongest(items, block.data[span] * (items != start + row)))
        return cls.of(rows, right.shape[1])

    def __getitem__(self, key: int) -> Keys:
        span = slice(*self.items.offsets[key : key + 2])
        return self.items.values[span], self.weights[span]

    @functools.cached_property
    def _matrix(self) -> scipy.sparse.csr_array:
        arrays = self.weights, self.items.values, self.items.offsets.astype(np.int32)
        return scipy.sparse.csr_array(arrays, (len(self.items), self.size))

    def followed(self, keys: ManyKeys) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the links of each request's keys: their offsets by request, items and weights.

        An item comes once for each key that links to it. A key that came later has no links.
        """
        used = ((keys.keys < len(self.items)) & (keys.weights > 0)).nonzero()[0]
        if not len(used):
            return np.zeros(len(keys.offsets), np.int32), *NO_KEYS
        links = self._matrix[keys.keys[used]]
        links.data *= keys.weights[used].astype(np.float32).repeat(np.diff(links.indptr))
        return links.indptr[used.searchsorted(keys.offsets)], links.indices, links.data

    def sums(self, keys: ManyKeys, size: int) -> scipy.sparse.csr_array:
        """Return each request's links, [requests, size], for a catalogue that may have grown."""
        offsets, linked, weights = self.followed(keys)
        return scipy.sparse.csr_array((weights, linked, offsets), (len(offsets) - 1, size))

    def table(self, keys: ManyKeys, items: np.ndarray) -> np.ndarray:
        """Return the sums of each request's links to some items, [requests, items]."""
        sums, narrow = self.sums(keys, self.size), self.size <= batches.NARROW
        return sums.toarray().take(items, 1) if narrow else sums[:, items].toarray()

    def propose(self, requests: Sequence[Request], keys: ManyKeys, depth: int) -> list[Proposal]:
        """Score by the sum of the links of each request's keys."""
        return batches.from_entries(requests, *self.followed(keys), depth)
