"""A ridge regression of a user's next visit on their habits before it.

Unlike EASE it knows the order of time, and an item may predict itself. So one closed form learns
what recurs, what it gives way to, and what is bought now by those who had it. Axes: N visits,
H items of histories, C items to forecast.
"""

import dataclasses
from typing import Self

import numpy as np
import scipy.sparse

from rankcore.retrieval import visits as visiting
from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.requests import is_in
from rankjax.shop.signals.ridge import inverse

DECAY, LAGS = 0.85, 15  # Of a history's visits.
HALF_LIFE, RIDGE = 0.2, 12
READ, FORECAST = 2500, 5000  # The most chosen items. Time grows with the square of the first.
MAX_VISITS, VISITS_AT_A_TIME = 40_000, 4000  # The latest are learnt from.


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)


def _pasts(users: np.ndarray, visits: np.ndarray) -> scipy.sparse.csr_array:
    """Return how much each of the user's earlier visits counts, [N, all visits]."""
    earlier = visits[:, None] - np.arange(1, LAGS + 1)
    row, lag = np.nonzero(
        (earlier >= 0) & (users.take(earlier, mode="clip") == users[visits, None])
    )
    entries = (DECAY**lag).astype(np.float32), (row, earlier[row, lag])
    return scipy.sparse.csr_array(entries, (len(visits), len(users)))


@dataclasses.dataclass(frozen=True)
class Forecast:
    read: np.ndarray  # [H], ascending.
    rows: np.ndarray  # [C], ascending.
    weights: np.ndarray  # [H, C]

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits = data.visits
        later = 1 + np.flatnonzero((np.diff(visits.users) == 0) & (visits.users[1:] >= 0))
        later = later[np.argsort(visits.times[later], kind="stable")[-MAX_VISITS:]]
        weights = visiting.recency(visits.times, HALF_LIFE) * visits.weights(np.inf) ** 0.5
        weights_N = weights[later]
        pasts, chosen = _pasts(visits.users, later), visits.items[later]
        read = visiting.commonest(weights_N @ pasts @ visits.items, READ)
        rows = visiting.commonest(weights_N @ chosen, FORECAST)
        seen, chosen = visits.items[:, read], chosen[:, rows]
        gram, cross = (np.zeros((len(read), n), np.float32) for n in (len(read), len(rows)))
        for start in range(0, len(later), VISITS_AT_A_TIME):
            part = slice(start, start + VISITS_AT_A_TIME)
            roots_Nx1 = np.sqrt(weights_N[part, None])
            habits_NxH = _unit((pasts[part] @ seen).toarray()) * roots_Nx1
            gram += habits_NxH.T @ habits_NxH
            cross += (habits_NxH * roots_Nx1).T @ chosen[part]
        return cls(read, rows, inverse(gram, RIDGE) @ cross if len(read) else cross)

    def scores(self, habits: Habits, items: np.ndarray) -> np.ndarray:
        """Return the forecast of some items after each history, [histories, items], at least 0."""
        if not len(self.rows):
            return np.zeros((len(habits), len(items)), np.float32)
        known = is_in(habits.items_P, self.read).nonzero()[0]
        owners, shares = habits.owners_P[known], habits.shares(DECAY)[known]
        shares /= np.sqrt(np.bincount(owners, shares**2))[owners].clip(1e-12)
        places = self.read.searchsorted(habits.items_P[known]), known.searchsorted(habits.offsets)
        read = scipy.sparse.csr_array(
            (shares.astype(np.float32), *places), (len(habits), len(self.read))
        )
        # By column, the weights of an item are fetched once for all who had it.
        scores = (read.tocsc() @ self.weights).take(self.rows.searchsorted(items), 1, mode="clip")
        scores[:, ~is_in(items, self.rows)] = 0
        return np.maximum(scores, 0, out=scores)
