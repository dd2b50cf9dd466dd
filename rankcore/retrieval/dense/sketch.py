"""Bounds every item's score from above, by reading a third of its vector in 4 bits.

Most of each vector lies along a catalogue's main axes, and its sketch is its rounded coordinates
on those. By Cauchy and Schwarz, neither what was rounded off nor the rest of the vector can add
more to a score than its length times that of the query's same part.

Axes: Q queries, N items, D width, A main axes, G groups of F axes, which share a step.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rankcore.nn import graphs
from rankcore.retrieval.dense import scan
from rankcore.text import packing

SHRINK = 3  # A vector has so many times the axes of its sketch.
GROUP, BITS, MIDDLE = 64, 4, 8
# ONNX Runtime rounds each group of a query to 8 bits, which moves it by at most this share.
QUERY_ERROR = GROUP**0.5 / (2 * graphs.LEVELS)


def _rounded(main_NxGxF: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return levels from -8 to 7, and their steps. A group's largest number gets the -8."""
    largest = np.take_along_axis(main_NxGxF, np.abs(main_NxGxF).argmax(-1, keepdims=True), -1)
    levels = np.rint(-MIDDLE * main_NxGxF / np.where(largest == 0, 1, largest))
    return levels.clip(max=MIDDLE - 1), largest / -MIDDLE


class Sketch:
    """The sketches of a catalogue's vectors, which are made when they are first scanned."""

    def __init__(self, vectors_NxD: np.ndarray) -> None:
        sample, width = scan.sample(vectors_NxD), vectors_NxD.shape[1]
        self._vectors_NxD, self._centre_D = vectors_NxD, sample.mean(0)
        axes = np.linalg.eigh(sample.T @ sample.astype(np.float64)).eigenvectors[:, ::-1]
        kept = packing.round_up(width / SHRINK, GROUP)
        self._axes_DxA = np.pad(axes, [(0, 0), (0, GROUP)])[:, :kept].astype(np.float32)
        rounding, rest = self._sketched(sample)[2].mean(0)
        # By so much is a bound too high, for a query that is like the items.
        self.slack = float(rounding * scan.lengths(sample @ self._axes_DxA).mean() + rest**2)

    def _sketched(self, vectors_NxD: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return levels, two to a byte; their steps; and the lengths of the error and the rest."""
        size, centred_NxD = len(vectors_NxD), vectors_NxD - self._centre_D
        main_NxA = centred_NxD @ self._axes_DxA
        levels_NxGxF, steps_NxGx1 = _rounded(main_NxA.reshape(size, -1, GROUP))
        kept_NxA = (levels_NxGxF * steps_NxGx1).reshape(size, -1)
        errors_N = scan.lengths(main_NxA - kept_NxA) + QUERY_ERROR * scan.lengths(kept_NxA)
        rests_N = scan.lengths(centred_NxD - main_NxA @ self._axes_DxA.T)
        margins_N = scan.FLOAT_ERROR * (scan.lengths(vectors_NxD) + scan.lengths(self._centre_D))
        unsigned = (levels_NxGxF + MIDDLE).astype(np.uint8)
        packed = unsigned[..., ::2] | unsigned[..., 1::2] << BITS
        return packed, steps_NxGx1[..., 0], np.stack([errors_N + margins_N, rests_N + margins_N], 1)

    @functools.cached_property
    def _session(self) -> Any:
        (size, width), axes = self._vectors_NxD.shape, self._axes_DxA.shape[1]
        blocks = np.split(self._vectors_NxD, range(scan.BLOCK_ROWS, size, scan.BLOCK_ROWS))
        parts = zip(*map(self._sketched, blocks), strict=True)
        packed, steps_NxG, bounds_Nx2 = map(np.concatenate, parts)

        graph = graphs.Graph(int8=True)
        queries_QxD = graph.input("queries", np.float32, ["queries", width])
        main_QxA = graph("MatMul", queries_QxD, self._axes_DxA)
        layout = {"K": axes, "N": size, "bits": BITS, "block_size": GROUP, "accuracy_level": 4}
        scores = graph("MatMulNBits", main_QxA, packed, steps_NxG, domain=graphs.CONTRIB, **layout)
        scores = graph("Add", scores, graph("MatMul", queries_QxD, self._centre_D[:, None]))
        main, whole = (graph("ReduceSumSquare", each, [1]) for each in (main_QxA, queries_QxD))
        rest = graph("Sub", graph("Mul", whole, 1 + scan.FLOAT_ERROR), main)
        lengths_Qx2 = graph("Sqrt", graph("Concat", main, rest, axis=1))
        ceilings = graph("Gemm", lengths_Qx2, bounds_Nx2.T, scores)
        return scan.session(graph, ceilings, size, packed.nbytes)

    def ceilings(self, vectors_QxD: np.ndarray) -> Iterator[np.ndarray]:
        """Yield for each query a number for each item that its score does not exceed."""
        for block in scan.blocks(len(vectors_QxD), len(self._vectors_NxD)):
            yield from self._session.run(None, {"queries": vectors_QxD[block]})[0]
