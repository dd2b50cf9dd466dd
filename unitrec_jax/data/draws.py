"""Draws, for each impression of a log, other items that its user never chose, by popularity."""

import numpy as np

from rankcore.data import sequences
from rankcore.data.ragged import Ragged

ROUNDS = 12  # Of drawing a row's repeats again, before the row is drawn over the whole catalogue.
BLOCK_CELLS = 2**22


class _Unchosen:
    """Draws from the items' weights laid end to end, with each user's own stretches cut out."""

    def __init__(self, weights: np.ndarray, chosen: Ragged) -> None:
        self._owner = np.repeat(np.arange(len(weights), dtype=np.int32), weights)
        self._cut = np.append(0, np.cumsum(weights[chosen.values]))
        self._before = self._cut[chosen.offsets[:-1]]
        self._left = len(self._owner) - (self._cut[chosen.offsets[1:]] - self._before)
        users, starts = sequences.owners(chosen), np.cumsum(weights) - weights
        # Where each stretch was in what is left to its user. Users follow one another.
        places = starts[chosen.values] - (self._cut[:-1] - self._before[users])
        self._gaps = users * len(self._owner) + places

    def __call__(self, rng: np.random.Generator, users: np.ndarray) -> np.ndarray:
        places = rng.integers(self._left[users])
        passed = np.searchsorted(self._gaps, users * len(self._owner) + places, side="right")
        return self._owner[places + self._cut[passed] - self._before[users]]


def _repeats(rows: np.ndarray) -> np.ndarray:
    """Flag the values that stand earlier in their row too."""
    order = np.argsort(rows, axis=1, kind="stable")
    ordered, flags = np.take_along_axis(rows, order, 1), np.zeros(rows.shape, bool)
    np.put_along_axis(flags, order[:, 1:], ordered[:, 1:] == ordered[:, :-1], 1)
    return flags


def _race(rng: np.random.Generator, weights: np.ndarray, barred: Ragged, count: int) -> np.ndarray:
    """Draw for each row the first items to arrive, each at its weight's rate.

    A row that has too few to choose from is filled up with -1.
    """
    times = rng.exponential(size=(len(barred), len(weights))) / weights
    times[sequences.owners(barred), barred.values] = np.inf
    first = np.argsort(times, axis=1)[:, :count]
    return np.where(np.isfinite(np.take_along_axis(times, first, 1)), first, -1)


def others(
    rng: np.random.Generator, weights: np.ndarray, chosen: Ragged, users: np.ndarray, count: int
) -> Ragged:
    """Draw up to `count` distinct items for each of `users`.

    `weights` are positive integers, and `chosen` holds each user's distinct items in order.
    """
    count = min(count, len(weights))
    drawn, draw = np.full((len(users), count), -1, np.int32), _Unchosen(weights, chosen)
    free = len(weights) - chosen.lengths[users]
    wanted = np.arange(count) < free[:, None]
    rows, again = np.arange(len(users)), wanted
    for _ in range(ROUNDS):
        at, column = np.nonzero(again)
        drawn[rows[at], column] = draw(rng, users[rows[at]])
        again = _repeats(drawn[rows]) & wanted[rows]
        rows, again = rows[again.any(1)], again[again.any(1)]
    size = max(1, BLOCK_CELLS // len(weights))
    for block in np.split(rows, range(size, len(rows), size)):
        drawn[block] = _race(rng, weights, sequences.take(chosen, users[block]), count)
    return Ragged.from_lengths(drawn[wanted], wanted.sum(1))
