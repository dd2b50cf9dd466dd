"""How much each item sold before a moment, which the network weighs beside what it has learnt."""

from typing import NamedTuple, Self

import numpy as np

from rankcore.retrieval.visits import are_positions
from uia_jax.joint.moments import Moments

HALF_LIVES = np.array([0.02, 0.25])  # As shares of the log's lines.
PERIODS = 32
PRIOR = 0.5  # Sales that every item is granted.


class Popularity(NamedTuple):
    """No moment is counted in the popularity from which it is predicted."""

    levels: np.ndarray  # [half-lives, periods + 1, items]: logs of counts. The last period is now.
    periods: np.ndarray  # Of each moment.
    own: np.ndarray  # [items]: the change in its levels that takes one of its own sales out.

    @classmethod
    def of(cls, moments: Moments) -> Self:
        size = moments.items.shape[1]
        if are_positions(moments.times[moments.places == 0]):
            counts = np.bincount(moments.items.indices, minlength=size)
            levels = np.log(PRIOR + counts, dtype=np.float32)
            own = np.log(PRIOR + np.maximum(counts - 1, 0), dtype=np.float32) - levels
            return cls(np.tile(levels, (len(HALF_LIVES), 1, 1)), np.zeros(len(moments), int), own)
        times = np.sort(np.repeat(moments.times, moments.sizes))
        periods = np.searchsorted(times, moments.times) * PERIODS // len(times)
        counts = np.zeros((len(HALF_LIVES), PERIODS + 1, size), np.float32)
        for period in range(PERIODS):
            sold = np.bincount(moments.items[periods == period].indices, minlength=size)
            kept = 0.5 ** (sold.sum() / len(times) / HALF_LIVES)
            counts[:, period + 1] = kept[:, None] * counts[:, period] + sold
        return cls(np.log(PRIOR + counts), periods, np.zeros(size, np.float32))

    @property
    def now(self) -> np.ndarray:
        """[items, half-lives] at the end of the log."""
        return self.levels[:, -1].T
