"""Approximate search: FAISS's inverted file of short codes, of which a query reads a few lists."""

import bisect
import dataclasses
import functools
import importlib.util
import math
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rankcore.retrieval.dense.scan import Query
from rankcore.retrieval.memo import lazy
from rankcore.runtime import progress

FROM_ITEMS = 200_000  # Fewer are searched exactly in a few milliseconds.
PROBES, AT, TARGET = 512, 10, 0.97  # On half of the probes, recall@AT must reach TARGET.
ITEMS_PER_CENTROID, ITERATIONS = 40, 10  # Of k-means.
BLOCK_ROWS = 2**16
DIMENSIONS_PER_CODE = 4
MIN_SHORTLIST = 200
MAX_GROWTH = 1.25
SAMPLED = 32  # Rows of each list, from which a filter's share of that list is estimated.
MAX_EFFORT = 8  # Times the usual number of items are read, if a filter empties the nearest list.


def usable() -> bool:
    """Return whether FAISS can be loaded. On macOS its OpenMP crashes beside PyTorch's."""
    clashes = sys.platform == "darwin" and "torch" in sys.modules
    return not clashes and importlib.util.find_spec("faiss") is not None


def suits(items: int, width: int) -> bool:
    return items >= FROM_ITEMS and width % DIMENSIONS_PER_CODE == 0


def _none() -> np.ndarray:
    return np.zeros(0, np.uint8)


def _untrained(width: int, lists: int) -> Any:
    """Make an empty index. Reading takes the time, so items get 1 bit a dimension, centroids 2."""
    import faiss

    recipe = f"IVF{lists}(PQ{width // 2}x4fs),PQ{width // DIMENSIONS_PER_CODE}x4fs"
    index: Any = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.min_points_per_centroid = ITERATIONS, 1
    centroids: Any = faiss.downcast_index(index.quantizer)
    centroids.pq.cp.min_points_per_centroid = 1  # Or it warns.
    return index


def _add(index: Any, vectors: Any, rows: np.ndarray, centre: np.ndarray) -> None:
    for block in progress.blocks(len(rows), BLOCK_ROWS, "Clustering items for faster search"):
        index.add_with_ids(vectors[rows[block]] - centre, rows[block])


def _search(index: Any, query: Query, lists: int, effort: float = 1) -> np.ndarray:
    import faiss

    options = faiss.SearchParametersIVF()
    options.nprobe = lists
    if query.allowed is not None:
        bits = np.packbits(query.allowed, bitorder="little")
        selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
        options.sel = selector  # It only points at these two, so they need their names.
    depth = max(round(effort * MIN_SHORTLIST), 3 * query.depth)  # The codes order only roughly.
    rows = index.search(query.vector[None], depth, params=options)[1][0]
    return np.unique(rows[rows >= 0])


@dataclasses.dataclass(frozen=True)
class Clusters:
    """An approximate index of a catalogue's vectors. Without `stored` bytes, there is none."""

    stored: np.ndarray = dataclasses.field(default_factory=_none)
    centre: np.ndarray = dataclasses.field(default_factory=_none)  # Taken from every item.
    built_from: int = 0  # Items.
    lists: int = 0
    lists_read: int = 0
    recall: float | None = None  # At AT, on the probes that did not choose `lists_read`.

    @classmethod
    def build(
        cls, vectors: np.ndarray, probes: np.ndarray, best: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        """Index `vectors`, and tune on `probes`: requests whose exact best rows `best` gives."""
        size, width = vectors.shape
        lists = round(2 * math.sqrt(size))
        progress.say(f"Building an approximate index of {size:,} items in {lists:,} lists.")
        index = _untrained(width, lists)
        rows = np.random.default_rng(0).permutation(size)[: ITEMS_PER_CENTROID * lists]
        sample = vectors[np.sort(rows)]
        centre = sample.mean(0)
        index.train(sample - centre)
        _add(index, vectors, np.arange(size), centre)
        return cls(centre=centre, built_from=size, lists=lists)._tuned(index, probes, best)

    def changed(
        self,
        vectors: np.ndarray,
        rows: np.ndarray,
        probes: np.ndarray,
        best: Callable[[np.ndarray], np.ndarray],
    ) -> Self:
        """Add the `rows` of `vectors` to the same lists, or build anew if those are many.

        A row's earlier code stays, since FAISS cannot remove such codes soundly. It only takes up
        a place in some shortlists.
        """
        import faiss

        index = faiss.deserialize_index(self.stored)
        if index.ntotal + len(rows) > MAX_GROWTH * self.built_from:
            return self.build(vectors, probes, best)
        _add(index, vectors, rows, self.centre)
        return self._tuned(index, probes, best)

    def _tuned(
        self, index: Any, probes: np.ndarray, best: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        import faiss

        pairs = list(zip(probes, best(probes), strict=True))

        def recall(lists: int, half: int) -> float:
            found = [
                np.isin(rows, _search(index, Query(probe, None, AT), lists)).mean()
                for probe, rows in pairs[half::2]
            ]
            return float(np.mean(found))

        steps = np.unique(np.geomspace(min(8, index.nlist), index.nlist, 128).round()).astype(int)
        enough = bisect.bisect_left(steps, TARGET, key=lambda lists: recall(int(lists), 0))
        if enough == len(steps):
            progress.say(f"No approximate search has a recall@{AT} of {TARGET}; it stays exact.")
            return type(self)()
        lists = int(steps[enough])
        held_out = recall(lists, 1)
        progress.say(f"Reading {lists} lists gives a recall@{AT} of {held_out:.3f}.")
        stored = faiss.serialize_index(index)
        return dataclasses.replace(self, stored=stored, lists_read=lists, recall=held_out)

    @lazy  # A second index would free the first, into which another thread may hold pointers.
    def _index(self) -> Any:
        import faiss

        return faiss.deserialize_index(self.stored)

    @functools.cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        """Each list's size, and SAMPLED of its rows, evenly spaced."""
        import faiss

        lists = self._index.invlists
        sizes = np.array([lists.list_size(at) for at in range(self.lists)])
        samples = np.zeros((self.lists, SAMPLED), np.int64)
        for at in np.flatnonzero(sizes).tolist():
            rows = faiss.rev_swig_ptr(lists.get_ids(at), int(sizes[at]))
            samples[at] = rows[np.arange(SAMPLED) * len(rows) // SAMPLED]
        return sizes, samples

    def _widened(self, vector: np.ndarray, allowed: np.ndarray) -> tuple[int, float]:
        """Return the lists to read under a filter, and by how much to lengthen the shortlist.

        A category fills some lists and is absent from others, so its share of the catalogue says
        little. And once a filter takes the nearest items, the best that remain are scattered over
        many lists, with scores too close for the codes to order. So the more it takes from the
        nearest lists, the more allowed items are read and scored.
        """
        sizes, samples = self._members
        order = self._index.quantizer.search(vector[None], self.lists)[1][0]
        order = order[order >= 0]
        held, kept = np.cumsum(sizes[order]), np.cumsum((sizes * allowed[samples].mean(1))[order])
        taken = ((held - kept) / held.clip(min=1))[: self.lists_read].max()
        effort = 1 + (MAX_EFFORT - 1) * float(taken)
        enough = np.searchsorted(kept, effort * held[: self.lists_read][-1]) + 1
        return (int(enough) if enough < len(order) else self.lists), effort

    def shortlist(self, query: Query) -> np.ndarray | None:
        """Return the rows to score exactly, or None if it cannot find enough allowed ones."""
        lists, effort = self.lists_read, 1.0
        if query.allowed is not None:
            if np.count_nonzero(query.allowed) <= MAX_EFFORT * max(MIN_SHORTLIST, query.depth):
                return np.flatnonzero(query.allowed)
            lists, effort = self._widened(query.vector, query.allowed)
        while len(rows := _search(self._index, query, lists, effort)) < query.depth:
            if lists == self.lists:
                return None
            lists = min(self.lists, 4 * lists)
        return rows
