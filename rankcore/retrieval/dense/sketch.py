"""Bounds every item's score from above, by reading a third of its vector.

Along a catalogue's main axes lies most of each vector. By Cauchy and Schwarz, the rests of two
vectors add at most the product of their lengths. So a vector's sketch is its coordinates on those
axes and then the length of its rest, and no product exceeds that of the two sketches.

Axes: Q queries, N items, D width, A main axes.
"""

import functools
from collections.abc import Iterator

import numpy as np

from rankcore.retrieval.dense import scan

SHRINK = 3  # A sketch is so many times narrower than its vector.


def _sketches(vectors_NxD: np.ndarray, axes_DxA: np.ndarray) -> np.ndarray:
    main_NxA = vectors_NxD @ axes_DxA
    whole_N = (1 + scan.FLOAT_ERROR) * np.vecdot(vectors_NxD, vectors_NxD)
    rests_N = np.sqrt(np.maximum(whole_N - np.vecdot(main_NxA, main_NxA), 0))
    return np.concatenate([main_NxA, rests_N[:, None]], axis=1)


class Sketch:
    """The sketches of a catalogue's vectors, in 8 bits."""

    def __init__(self, vectors_NxD: np.ndarray) -> None:
        sample = scan.sample(vectors_NxD).astype(np.float64)
        axes = np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1]
        self._axes_DxA = axes[:, : max(len(axes) // SHRINK - 1, 0)].astype(np.float32, "C")
        self._vectors_NxD = vectors_NxD
        # By so much is a usual bound too high.
        self.slack = float(_sketches(sample, self._axes_DxA)[:, -1].mean()) ** 2

    @functools.cached_property
    def _scan(self) -> scan.RoundedScan:
        return scan.RoundedScan(_sketches(self._vectors_NxD, self._axes_DxA))

    def ceilings(self, vectors_QxD: np.ndarray) -> Iterator[np.ndarray]:
        """Yield for each query a number for each item that its score does not exceed."""
        return self._scan.ceilings(_sketches(vectors_QxD, self._axes_DxA))
