"""Exact inner-product search on the devices, one chunk of the index at a time.

Axes: Q queries, C rows of a chunk, D width, K results.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankcore import devices, packing

CHUNK_ROWS = 16384  # Per device. With QUERY_BLOCKS[-1] queries, its scores take 64 MB.
QUERY_BLOCKS = (1, 16, 128, 1024)
MIN_DEPTH = 128  # Every smaller k shares one program.


def _merge(best: Any, queries_QxD: jax.Array, chunk_CxD: jax.Array, start: Any, size: Any) -> Any:
    """The best so far, merged with a chunk's. `top_k` keeps the earlier of equal scores."""
    scores_QxK, rows_QxK = best
    queries, depth = scores_QxK.shape
    rows_C = start + jnp.arange(len(chunk_CxD))
    scores = jnp.where(rows_C < size, queries_QxD @ chunk_CxD.T, -jnp.inf)
    # Each device first reduces its own rows.
    local = len(chunk_CxD) // devices.count()
    scores, rows = jax.lax.top_k(scores.reshape(queries, -1, local), min(depth, local))
    rows += rows_C[::local, None]
    scores = jnp.concatenate([scores_QxK, scores.reshape(queries, -1)], axis=1)
    rows = jnp.concatenate([rows_QxK, rows.reshape(queries, -1)], axis=1)
    scores, kept = jax.lax.top_k(scores, depth)
    return scores, jnp.take_along_axis(rows, kept, axis=1)


@functools.cache
def _program() -> Any:
    return devices.jit(_merge)


class ExactIndex:
    """Shards `vectors` over the devices. A CPU reads a memory-mapped array in place."""

    def __init__(self, vectors: np.ndarray, chunk_rows: int = CHUNK_ROWS) -> None:
        self.size = len(vectors)
        self._rows = min(chunk_rows, packing.round_up(self.size / devices.count(), 256))
        self._rows *= devices.count()
        self._chunks = []
        for start in range(0, self.size, self._rows):
            chunk = vectors[start : start + self._rows]
            if len(chunk) < self._rows:
                chunk = np.pad(chunk, [(0, self._rows - len(chunk)), (0, 0)])
            self._chunks.append(devices.shard(chunk))

    def search(self, queries_QxD: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and rows, each [Q, min(k, size)], best first."""
        k = min(k, self.size)
        depth = max(MIN_DEPTH, 1 << (k - 1).bit_length())
        scores = np.empty((len(queries_QxD), k), np.float32)
        rows = np.empty((len(queries_QxD), k), np.int32)
        for at in range(0, len(queries_QxD), QUERY_BLOCKS[-1]):
            part = queries_QxD[at : at + QUERY_BLOCKS[-1]]
            size = next(size for size in QUERY_BLOCKS if size >= len(part))
            block = devices.replicate(np.pad(part, [(0, size - len(part)), (0, 0)]))
            best = np.full((size, depth), -np.inf, np.float32), np.zeros((size, depth), np.int32)
            best = devices.replicate(best)
            for number, chunk in enumerate(self._chunks):
                best = _program()(best, block, chunk, number * self._rows, self.size)
            for result, found in zip((scores, rows), best, strict=True):
                result[at : at + len(part)] = np.asarray(found)[: len(part), :k]
        return scores, rows
