"""Which examples each step trains on."""

import functools
import math

import numpy as np


@functools.lru_cache(maxsize=8)
def _permutation(size: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


class Epochs:
    """A new shuffle each epoch. Its last, smaller batch is dropped unless `partial`."""

    def __init__(
        self, examples: int, batch_size: int, seed: tuple[int, ...], partial: bool = False
    ):
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self.steps_per_epoch = (math.ceil if partial else math.floor)(examples / batch_size)

    def __call__(self, step: int) -> np.ndarray:
        """The examples of the batch that follows `step` earlier ones."""
        epoch, batch = divmod(step, self.steps_per_epoch)
        order = _permutation(self._examples, *self._seed, epoch)
        return order[batch * self._batch_size : (batch + 1) * self._batch_size]
