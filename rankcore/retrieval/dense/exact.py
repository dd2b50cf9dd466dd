"""Exact inner-product search on the devices, one chunk of the index at a time.

Axes: Q queries, C rows of a chunk, D width, N devices, K results.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.retrieval.dense.scan import Query, contenders
from rankcore.runtime import devices
from rankcore.text import packing

CHUNK_ROWS = 16384  # Per device. With QUERY_BLOCKS[-1] queries, its scores take 64 MB.
QUERY_BLOCKS = (1, 16, 128, 1024)
MIN_DEPTH = 128  # Every smaller k shares one program.


def grouped_top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Do as `lax.top_k`, ties and all, in two short sorts: accelerators sort all they are given.

    The k best scores lie in the k groups of neighbours whose maxima are highest.
    """
    *batch, length = scores.shape
    size = math.gcd(length, 1 << (length // k).bit_length() // 2)
    if size < 4:
        return jax.lax.top_k(scores, k)
    groups = scores.reshape(*batch, length // size, size)
    kept = jnp.sort(jax.lax.top_k(groups.max(-1), k)[1], axis=-1)
    members = jnp.take_along_axis(groups, kept[..., None], axis=-2, mode="clip")
    best, places = jax.lax.top_k(members.reshape(*batch, k * size), k)
    group = jnp.take_along_axis(kept, places // size, axis=-1, mode="clip")
    return best, group * size + places % size


def _merge(
    top_k: Any, best: Any, queries_QxD: jax.Array, chunk_CxD: jax.Array, start: Any, size: Any
) -> Any:
    """Merge each device's best so far with its rows of a chunk."""
    scores_QxNxK, rows_QxNxK = best
    queries, shards, depth = scores_QxNxK.shape
    rows_C = start + jnp.arange(len(chunk_CxD))
    scores = jnp.where(rows_C < size, queries_QxD @ chunk_CxD.T, -jnp.inf)
    # The best go first: they win ties, and a CPU's heap then has little to replace.
    scores = jnp.concatenate([scores_QxNxK, scores.reshape(queries, shards, -1)], axis=2)
    scores, kept = top_k(scores, depth)
    old = jnp.take_along_axis(rows_QxNxK, kept, axis=2, mode="clip")
    new = rows_C.reshape(shards, -1)[:, :1] + kept - depth
    return scores, jnp.where(kept < depth, old, new)


@functools.cache
def _program(on_cpu: bool) -> Any:
    return devices.jit(functools.partial(_merge, jax.lax.top_k if on_cpu else grouped_top_k))


class ExactIndex:
    """Shards `vectors` over the devices. A CPU reads a memory-mapped array in place."""

    def __init__(self, vectors: np.ndarray, chunk_rows: int = CHUNK_ROWS) -> None:
        self._vectors, self.size = vectors, len(vectors)
        self._rows = min(chunk_rows, packing.round_up(self.size / devices.count(), 256))
        self._rows *= devices.count()
        self._chunks = []
        for start in range(0, self.size, self._rows):
            chunk = vectors[start : start + self._rows]
            if len(chunk) < self._rows:
                chunk = np.pad(chunk, [(0, self._rows - len(chunk)), (0, 0)])
            self._chunks.append(devices.shard(chunk))

    def search(self, queries_QxD: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return scores and rows, each [Q, min(k, size)], best first."""
        k, program = min(k, self.size), _program(devices.on_cpu())
        depth = max(MIN_DEPTH, 1 << (k - 1).bit_length())
        scores = np.empty((len(queries_QxD), k), np.float32)
        rows = np.empty((len(queries_QxD), k), np.int32)
        for at in range(0, len(queries_QxD), QUERY_BLOCKS[-1]):
            part = queries_QxD[at : at + QUERY_BLOCKS[-1]]
            size = next(size for size in QUERY_BLOCKS if size >= len(part))
            block = devices.replicate(np.pad(part, [(0, size - len(part)), (0, 0)]))
            shape = size, devices.count(), depth
            best = devices.replicate((np.full(shape, -np.inf, "f4"), np.zeros(shape, "i4")))
            for number, chunk in enumerate(self._chunks):
                best = program(best, block, chunk, number * self._rows, self.size)
            found = [np.asarray(array).reshape(size, -1)[: len(part)] for array in best]
            order = np.lexsort((found[1], -found[0]))[:, :k]
            for result, array in zip((scores, rows), found, strict=True):
                result[at : at + len(part)] = np.take_along_axis(array, order, axis=1)
        return scores, rows

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        """Where a filter leaves too few of the best, the host scores the rows that it allows."""
        depth = max(query.depth * (1 if query.allowed is None else 4) for query in queries)
        found = self.search(np.stack([query.vector for query in queries]), depth)[1]
        for query, rows in zip(queries, found, strict=True):
            if query.allowed is not None and np.count_nonzero(query.allowed[rows]) < query.depth:
                rows = np.flatnonzero(query.allowed)
                if len(rows) > self.size // 4:  # Gathering them would cost more than reading all.
                    rows = contenders(self._vectors @ query.vector, query)
            yield rows if query.allowed is None else rows[query.allowed[rows]]
