"""Exact inner-product search on a CPU, where reading the vectors is most of the work.

A large catalogue is read in 8 bits. The rounding has a known bound, so the shortlist is sure to
hold the best items, and their true scores then decide.

Axes: Q queries, N items, D width.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankcore.engines import onnx
from rankcore.nn import graphs
from rankcore.runtime import devices

ROUND_FROM = 2**21  # Numbers. Fewer stay in a CPU's cache as they are.
THREAD_BYTES = 2**23  # Fewer are read before another thread is awake.
BLOCK_ROWS, BLOCK_SCORES = 4096, 2**22
FLOAT_ERROR = 1e-5  # Of a float32 product, as a share of its factors' lengths.


class Query(NamedTuple):
    """A vector, and how many of which rows it asks for."""

    vector: np.ndarray
    allowed: np.ndarray | None  # A flag for each row; None allows all.
    depth: int


def contenders(scores_N: np.ndarray, query: Query, error: float = 0) -> np.ndarray:
    """Return ascending rows that hold the best allowed ones, if no score errs by over `error`."""
    if query.allowed is not None:
        scores_N = np.where(query.allowed, scores_N, -np.inf)
    # At least `depth` rows reach the depth-th highest of some groups' maxima.
    groups = min(len(scores_N), 8 * query.depth)
    if groups <= query.depth:
        return np.flatnonzero(scores_N > -np.inf)
    maxima = scores_N[: len(scores_N) // groups * groups].reshape(-1, groups).max(0)
    floor = np.partition(maxima, -query.depth)[-query.depth]
    return np.flatnonzero(scores_N >= max(floor - 2 * error, np.finfo(np.float32).min))


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def sample(vectors: np.ndarray) -> np.ndarray:
    return vectors[:: max(1, len(vectors) // BLOCK_ROWS)]


class RoundedScan:
    """Shortlists items by their vectors in 8 bits."""

    def __init__(self, vectors_NxD: np.ndarray) -> None:
        size, width = vectors_NxD.shape
        # Moving every item alike changes no ranking, and leaves less to round.
        self._centre_D = centre_D = sample(vectors_NxD).mean(0)
        levels_DxN, steps_N = np.empty((width, size), np.int8), np.empty(size, np.float32)
        # The lengths of what was rounded off each vector, and of what is left.
        self._bounds_Nx2 = np.empty((size, 2), np.float32)
        for start in range(0, size, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            centred = vectors_NxD[block] - centre_D
            levels_DxN[:, block], steps_N[block] = graphs.rounded(centred.T)
            kept = (levels_DxN[:, block] * steps_N[block]).T
            self._bounds_Nx2[block] = np.stack([_lengths(centred - kept), _lengths(kept)], 1)
        self._bounds_Nx2[:, 0] += FLOAT_ERROR * (self._bounds_Nx2.sum(1) + np.linalg.norm(centre_D))
        self._largest_2 = self._bounds_Nx2.max(0)

        graph = graphs.Graph(int8=True)
        queries = graph.input("levels", np.uint8, ["queries", width])
        inputs = queries, levels_DxN, 1.0, steps_N, graphs.MIDDLE
        scores = graph("MatMulIntegerToFloat", *inputs, domain=graphs.CONTRIB)
        threads = min(devices.cores(), onnx.MAX_THREADS_OF_A_CALL, 1 + size * width // THREAD_BYTES)
        self._session = onnx.session(graph, {"scores": (scores, ["queries", size])}, threads)

    def _shortlist(self, scores_N: np.ndarray, query: Query, factors_2: np.ndarray) -> np.ndarray:
        """Narrow the rows down by the largest error of any item, and then by each one's own."""
        rows = contenders(scores_N, query, self._largest_2 @ factors_2)
        if len(rows) <= query.depth:
            return rows
        scores, errors = scores_N[rows], self._bounds_Nx2.take(rows, 0) @ factors_2
        return rows[scores + errors >= np.partition(scores - errors, -query.depth)[-query.depth]]

    def _scanned(self, vectors_QxD: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
        """Yield each query's scores about the centre, its error's factors, and the unit of both."""
        together = max(16, BLOCK_SCORES // len(self._bounds_Nx2))
        for start in range(0, len(vectors_QxD), together):
            block = vectors_QxD[start : start + together]
            units_Q = np.abs(block).max(1, initial=1e-20) / graphs.LEVELS
            levels = np.rint(scaled := block / units_Q[:, None])
            unsigned = (levels + graphs.MIDDLE).astype(np.uint8)
            (scores_QxN,) = self._session.run(None, {"levels": unsigned})
            # By Cauchy and Schwarz, a score is off by at most these times an item's bounds.
            factors_Qx2 = _lengths(np.array([scaled, scaled - levels])).T
            yield from zip(scores_QxN, factors_Qx2, units_Q, strict=True)

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        scanned = self._scanned(np.array([query.vector for query in queries]))
        for query, (scores_N, factors_2, _) in zip(queries, scanned, strict=True):
            yield self._shortlist(scores_N, query, factors_2)

    def ceilings(self, vectors_QxD: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each query's scores, raised by the most that they may err."""
        scanned = self._scanned(vectors_QxD)
        for vector, (scores_N, factors_2, unit) in zip(vectors_QxD, scanned, strict=True):
            scores_N *= unit
            scores_N += vector @ self._centre_D + unit * (self._largest_2 @ factors_2)
            yield scores_N


class PlainScan(NamedTuple):
    """Shortlists items by their vectors as they are."""

    vectors_NxD: np.ndarray

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        scores_QxN = np.stack([query.vector for query in queries]) @ self.vectors_NxD.T
        return map(contenders, scores_QxN, queries)


def of(vectors_NxD: np.ndarray) -> RoundedScan | PlainScan:
    """Return the faster way to search these vectors."""
    return (RoundedScan if vectors_NxD.size >= ROUND_FROM else PlainScan)(vectors_NxD)
