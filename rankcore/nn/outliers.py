"""8-bit products for a network in which a few features dwarf the rest, as in BART.

Those features would set the scale and round the others away, so they stay in float32 (Dettmers et
al. 2022). The rest are scaled so that inputs and weights are equally uneven (Xiao et al. 2023).
The network is written twice: once to measure its features, and once to treat them so.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rankcore.nn.graphs import TextGraph, Value
from rankcore.runtime.devices import Params

KEPT = 8  # Of a product: so many by its inputs, and as many by its weights.


def _shares(x_TxD: np.ndarray) -> np.ndarray:
    """Return each number's magnitude as a share of its row's largest."""
    sizes = np.abs(x_TxD)
    return sizes / np.maximum(sizes.max(1, keepdims=True), 1e-20)


def _loudest(x_TxD: np.ndarray) -> np.ndarray:
    return np.argsort(-_shares(x_TxD).mean(0))[:KEPT]


def _balance(x_TxD: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """Return the factor to move from each input to its weights, which makes them equally large."""
    inputs_D = np.linalg.norm(_shares(x_TxD), axis=0)
    inputs_D += inputs_D.mean() / 2 + 1e-8  # What is silent in the sample may not always be.
    return np.sqrt(inputs_D / (np.linalg.norm(kernel, axis=1) + 1e-8))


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
        self._samples = iter(samples)

    def _parts(self, x_TxD: Value, kernel: np.ndarray, columns: int) -> tuple[Iterator[Value], Any]:
        """Return the rounded products, and the features that they leave out."""
        sample = next(self._samples)
        loud = np.union1d(_loudest(sample), _loudest(kernel.T))
        up_D = _balance(sample, kernel)
        down_D = 1 / up_D
        up_D[loud] = down_D[loud] = 0
        return super().products(self("Mul", x_TxD, down_D), kernel * up_D[:, None], columns), loud

    def products(self, x_TxD: Value, kernel: np.ndarray, columns: int) -> Iterator[Value]:
        rounded, loud = self._parts(x_TxD, kernel, columns)
        spared = self("Gather", x_TxD, loud, axis=1)
        for start, block in zip(itertools.count(0, columns), rounded):
            yield self("Gemm", spared, kernel[loud, start : start + columns], block)

    def linear(self, x_TxD: Value, dense: Params) -> Value:
        """Take the bias for one more float32 feature, which spares a pass over the result."""
        if "bias" not in dense:
            return super().linear(x_TxD, dense)
        kernel = dense["kernel"]
        (rounded,), loud = self._parts(x_TxD, kernel, kernel.shape[1])
        spared = self("Pad", self("Gather", x_TxD, loud, axis=1), [0, 0, 0, 1], 1.0)
        return self("Gemm", spared, np.vstack([kernel[loud], dense["bias"]]), rounded)
