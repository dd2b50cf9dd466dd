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


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def sample(vectors: np.ndarray) -> np.ndarray:
    return vectors[:: max(1, len(vectors) // BLOCK_ROWS)]


def blocks(queries: int, size: int) -> Iterator[slice]:
    """Yield the queries that are scanned together, whose scores are all held at once."""
    together = max(16, BLOCK_SCORES // size)
    return (slice(start, start + together) for start in range(0, queries, together))


def session(graph: graphs.Graph, scores_QxN: graphs.Value, size: int, nbytes: int) -> Any:
    """Start a scan that reads so many bytes."""
    threads = min(devices.cores(), onnx.MAX_THREADS_OF_A_CALL, 1 + nbytes // THREAD_BYTES)
    return onnx.session(graph, {"scores": (scores_QxN, ["queries", size])}, threads)


class RoundedScan:
    """Shortlists items by their vectors in 8 bits."""

    def __init__(self, vectors_NxD: np.ndarray) -> None:
        size, width = vectors_NxD.shape
        # Moving every item alike changes no ranking, and leaves less to round.
        centre_D = sample(vectors_NxD).mean(0)
        levels_DxN, steps_N = np.empty((width, size), np.int8), np.empty(size, np.float32)
        # The lengths of what was rounded off each vector, and of what is left.
        self._bounds_Nx2 = np.empty((size, 2), np.float32)
        for start in range(0, size, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            centred = vectors_NxD[block] - centre_D
            levels_DxN[:, block], steps_N[block] = graphs.rounded(centred.T)
            kept = (levels_DxN[:, block] * steps_N[block]).T
            self._bounds_Nx2[block] = np.stack([lengths(centred - kept), lengths(kept)], 1)
        self._bounds_Nx2[:, 0] += FLOAT_ERROR * (self._bounds_Nx2.sum(1) + np.linalg.norm(centre_D))
        self._largest_2 = self._bounds_Nx2.max(0)

        graph = graphs.Graph(int8=True)
        queries = graph.input("levels", np.uint8, ["queries", width])
        inputs = queries, levels_DxN, 1.0, steps_N, graphs.MIDDLE
        scores = graph("MatMulIntegerToFloat", *inputs, domain=graphs.CONTRIB)
        self._session = session(graph, scores, size, levels_DxN.nbytes)

    def _shortlist(self, scores_N: np.ndarray, query: Query, factors_2: np.ndarray) -> np.ndarray:
        """Narrow the rows down by the largest error of any item, and then by each one's own."""
        rows = contenders(scores_N, query, self._largest_2 @ factors_2)
        if len(rows) <= query.depth:
            return rows
        scores, errors = scores_N[rows], self._bounds_Nx2.take(rows, 0) @ factors_2
        return rows[scores + errors >= np.partition(scores - errors, -query.depth)[-query.depth]]

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        for span in blocks(len(queries), len(self._bounds_Nx2)):
            block = queries[span]
            vectors_QxD = np.array([query.vector for query in block])
            scaled = graphs.LEVELS * (vectors_QxD.T / np.abs(vectors_QxD).max(1, initial=1e-20)).T
            levels = np.rint(scaled)
            unsigned = (levels + graphs.MIDDLE).astype(np.uint8)
            (scores_QxN,) = self._session.run(None, {"levels": unsigned})
            # By Cauchy and Schwarz, a score is off by at most these times an item's bounds.
            factors_Qx2 = np.array([lengths(scaled), lengths(scaled - levels)]).T
            yield from map(self._shortlist, scores_QxN, block, factors_Qx2)


class PlainScan(NamedTuple):
    """Shortlists items by their vectors as they are."""

    vectors_NxD: np.ndarray

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        scores_QxN = np.stack([query.vector for query in queries]) @ self.vectors_NxD.T
        return map(contenders, scores_QxN, queries)


def is_large(vectors_NxD: np.ndarray) -> bool:
    """Return whether it pays to read a rounded copy of these vectors."""
    return vectors_NxD.size >= ROUND_FROM


def of(vectors_NxD: np.ndarray) -> RoundedScan | PlainScan:
    """Return the faster way to search these vectors."""
    return (RoundedScan if is_large(vectors_NxD) else PlainScan)(vectors_NxD)
