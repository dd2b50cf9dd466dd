"""Exact inner-product search on a CPU, where reading the vectors is most of the work.

A large catalogue is read in 8 bits. The rounding has a known bound, so the shortlist is sure to
hold the best items, and their true scores then decide.

Axes: Q queries, N items, D width.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rankcore.engines import onnx
from rankcore.nn import graphs
from rankcore.runtime import devices

ROUND_FROM = 2**21  # Numbers. Fewer stay in a CPU's cache as they are.
BLOCK_ROWS, BLOCK_SCORES = 4096, 2**22
FLOAT_ERROR = 1e-5  # Of a float32 product, as a share of its factors' lengths.


class Query(NamedTuple):
    vector: np.ndarray
    allowed: np.ndarray | None  # A flag for each row; None allows all.
    depth: int


def contenders(scores_N: np.ndarray, query: Query, error: float = 0) -> np.ndarray:
    """Ascending rows that hold the best allowed ones, if no score is off by more than `error`."""
    if query.allowed is not None:
        scores_N = np.where(query.allowed, scores_N, -np.inf)
    # At least `depth` rows reach the depth-th highest of some groups' maxima.
    groups = min(len(scores_N), 8 * query.depth)
    if groups <= query.depth:
        return np.flatnonzero(scores_N > -np.inf)
    maxima = scores_N[: len(scores_N) // groups * groups].reshape(-1, groups).max(0)
    floor = np.partition(maxima, -query.depth)[-query.depth]
    return np.flatnonzero(scores_N >= max(floor - 2 * error, np.finfo(np.float32).min))


class _Rounded(NamedTuple):
    levels: np.ndarray  # Whole numbers from -127 to 127.
    steps: np.ndarray  # For each vector, the size of a level.
    errors: np.ndarray  # For each vector, the length of what was rounded off.
    lengths: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "_Rounded":
        levels, steps = graphs.rounded(vectors.T)
        errors = np.linalg.norm(vectors - (levels * steps).T, axis=1)
        return cls(levels.T, steps, errors, np.linalg.norm(vectors, axis=1))


class RoundedScan:
    def __init__(self, vectors_NxD: np.ndarray) -> None:
        self._size, width = vectors_NxD.shape
        # Moving every item alike changes no ranking, and leaves less to round.
        centre_D = vectors_NxD[:: max(1, self._size // BLOCK_ROWS)].mean(0)
        levels_DxN, steps_N = np.empty((width, self._size), np.int8), np.empty(self._size, "f")
        self._error = self._length = 0.0
        for start in range(0, self._size, BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            rounded = _Rounded.of(vectors_NxD[block] - centre_D)
            levels_DxN[:, block], steps_N[block] = rounded.levels.T, rounded.steps
            self._error = max(self._error, rounded.errors.max())
            self._length = max(self._length, (rounded.lengths + rounded.errors).max())
        self._error += FLOAT_ERROR * (self._length + np.linalg.norm(centre_D))

        graph = graphs.Graph(int8=True)
        queries = graph.input("levels", np.uint8, ["queries", width])
        inputs = queries, levels_DxN, 1.0, steps_N, graphs.MIDDLE
        scores = graph("MatMulIntegerToFloat", *inputs, domain=graphs.CONTRIB)
        threads = min(devices.cores(), onnx.MAX_THREADS_OF_A_CALL)
        self._session = onnx.session(graph, {"scores": (scores, ["queries", self._size])}, threads)

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        together = max(16, BLOCK_SCORES // self._size)
        for start in range(0, len(queries), together):
            block = queries[start : start + together]
            rounded = _Rounded.of(np.stack([query.vector for query in block]))
            unsigned = rounded.levels.view(np.uint8) ^ graphs.MIDDLE
            (scores_QxN,) = self._session.run(None, {"levels": unsigned})
            # By Cauchy and Schwarz; in units of each query's step, as the scores are.
            errors_Q = (
                rounded.lengths * self._error + rounded.errors * self._length
            ) / rounded.steps
            yield from map(contenders, scores_QxN, block, errors_Q)


class PlainScan(NamedTuple):
    vectors_NxD: np.ndarray

    def shortlists(self, queries: Sequence[Query]) -> Iterator[np.ndarray]:
        scores_QxN = np.stack([query.vector for query in queries]) @ self.vectors_NxD.T
        return map(contenders, scores_QxN, queries)


def of(vectors_NxD: np.ndarray) -> RoundedScan | PlainScan:
    return (RoundedScan if vectors_NxD.size >= ROUND_FROM else PlainScan)(vectors_NxD)
