"""8-bit products for a network in which a few features dwarf the rest, as in BART's decoder.

Those features would set the scale and round the others away, so they stay in float32 (Dettmers et
al. 2022). The network is written twice: once to find them, and once to keep them apart.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from rankcore.nn.graphs import TextGraph, Value

KEPT = 8  # Of a product: so many by its inputs, and as many by its weights.


def _loudest(x_TxD: np.ndarray) -> np.ndarray:
    """Return the features that are largest on average, each relative to its row's maximum."""
    sizes = np.abs(x_TxD)
    return np.argsort(-(sizes / np.maximum(sizes.max(1, keepdims=True), 1e-20)).mean(0))[:KEPT]


class Watching(TextGraph):
    """A float32 graph that lists each product's input in `multiplied`."""

    def __init__(self) -> None:
        super().__init__()
        self.multiplied: list[Value] = []

    def products(self, x_TxD: Value, kernel: np.ndarray, columns: int) -> Iterator[Value]:
        self.multiplied.append(x_TxD)
        return super().products(x_TxD, kernel, columns)


class Sparing(TextGraph):
    """An 8-bit graph that keeps each product's loudest features in float32.

    `samples` are the values of `Watching.multiplied` on some input.
    """

    def __init__(self, samples: Iterable[np.ndarray]) -> None:
        super().__init__(int8=True)
        self._loud = map(_loudest, samples)

    def products(self, x_TxD: Value, kernel: np.ndarray, columns: int) -> Iterator[Value]:
        loud = np.union1d(next(self._loud), _loudest(kernel.T))
        quiet_D = np.ones(len(kernel), np.float32)
        quiet_D[loud] = 0
        rounded = super().products(self("Mul", x_TxD, quiet_D), kernel * quiet_D[:, None], columns)
        spared = self("Gather", x_TxD, loud, axis=1)
        for start, block in zip(itertools.count(0, columns), rounded):
            yield self("Gemm", spared, kernel[loud, start : start + columns], block)
