"""Describes pairs of items by several ways to count what was chosen together.

One count is noisy. Those of the items that are like either of the pair, by their text or by their
company, say how far to trust it. Axes: H the most chosen items, C candidates for each.
A view is [H, H], from the item that is asked about to the one that may join it.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from rankcore.retrieval import batches
from rankcore.retrieval import visits as visiting
from rankcore.retrieval.links import nearest
from rankcore.retrieval.visits import Visits
from rankjax.shop.signals.backtested.network import Features
from rankjax.shop.signals.backtested.pasts import NOW, USUALLY, Past
from rankjax.shop.signals.cooccurrence import MAX_GROUP, capped, ease, scaled

ITEMS, CANDIDATES = 4000, 64
PERIODS = 50  # Of the log, within each of which items are taken to sell evenly.
LINES_APART = 4
View = tuple[str, np.ndarray]  # With the name of its feature.


def _gram(groups: scipy.sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    return (scaled(weights, groups).T @ groups).toarray()


def _chances(gram: np.ndarray, prior: float) -> np.ndarray:
    """Return the probability of the column's item given the row's, which `prior` shrinks."""
    chances = gram / (gram.diagonal()[:, None] + np.float32(prior))
    np.fill_diagonal(chances, 0)
    return chances


class Pairs:
    """The most chosen items of a past, each with the candidates to join it."""

    def __init__(self, past: Past) -> None:
        self._past, self._visits, self._recency = past, past.visits, past.recency(USUALLY)
        self._weights = past.weights(USUALLY) * (past.visits.sizes > 1)
        self.items = visiting.commonest(past.chances(USUALLY), ITEMS)  # [H]
        self._orders = self._thinned(past.visits)
        self._now, self._usual = (past.chances(pace)[self.items] for pace in (NOW, USUALLY))
        self._counts = _gram(self._orders, self._weights)
        typical = np.average(self._weights, weights=past.visits.sizes)
        self._chances = _chances(self._counts, 2 * typical + 1e-6)
        vectors = past.data.vectors[self.items]
        self._cosines = vectors @ vectors.T
        self._by_text = nearest(self._cosines, 15, sharpness=8)
        self.candidates = self._likeliest()  # [H, C], among `items`.

    def _thinned(self, visits: Visits) -> scipy.sparse.csr_array:
        return capped(visits.items[:, self.items], 2 * MAX_GROUP)

    def counted(self, visits: Visits, weights: np.ndarray) -> np.ndarray:
        """Count the pairs of other visits, [H, H]."""
        return _gram(self._thinned(visits), weights)

    def _likeliest(self) -> np.ndarray:
        """Pick each item's candidates by a rule of thumb."""
        floor = self._usual.mean() / 3
        rough = self._chances + 0.02 * (self._by_text @ self._chances) + 0.01 * self._cosines
        rough = rough * np.sqrt((self._now + floor) / (self._usual + floor)) + 0.1 * self._now
        np.fill_diagonal(np.maximum(rough, batches.POSITIVE, out=rough), 0)
        count = min(CANDIDATES, len(self.items) - 1)
        return batches.best(np.asarray(rough, np.float32), count)[1].reshape(len(rough), count)

    def _in_visits(self) -> Iterator[View]:
        sizes = self._visits.sizes
        yield "chance", self._chances
        yield "reverse_chance", self._chances.T
        yield "text_cosine", self._cosines
        unscaled = _gram(self._orders, self._recency * (sizes < MAX_GROUP))
        yield "unscaled_chance", _chances(unscaled, 2)
        regressed = ease(_gram(self._orders, self._recency * (sizes > 1) / sizes), 8)
        yield "visit_ease", regressed
        yield "reverse_visit_ease", regressed.T
        lifts = self._chances / (self._usual + self._usual.mean() * 2 / 3)
        for by, alike in (("text", self._by_text), ("company", nearest(regressed, 30))):
            of_alike = alike @ lifts
            yield f"lift_from_alike_by_{by}", of_alike
            yield f"lift_to_alike_by_{by}", lifts @ alike.T
            yield f"lift_between_alike_by_{by}", of_alike @ alike.T

    def _in_periods(self) -> Iterator[View]:
        """Allow for items that meet often merely because they were on sale at the same time."""
        period, visits = (self._past.ages * PERIODS).astype(int), len(self._visits)
        periods = visiting.flags(period, np.arange(visits), (PERIODS + 1, visits))
        sales = (periods @ scaled(self._weights, self._orders)).toarray()
        expected = sales.T @ (sales / (periods @ self._weights + 1e-9)[:, None])
        yield "expected_count", expected
        yield "count_over_expected", (self._counts + 0.3) / (expected + 0.3)
        births = self._past.births[self.items]
        yield "age_difference", np.abs(births - births[:, None])

    def _in_users(self) -> Iterator[View]:
        by_user = self._visits.by_user(self._weights)
        habits = capped(by_user @ self._orders, 5 * MAX_GROUP)
        shared = _gram(habits, 1 / (by_user.sum(1) + 0.5))
        yield "shared_habit", shared / (habits.sum(0)[:, None] + 1)
        lately = self._visits.by_user(self._recency) @ self._orders
        had = capped(lately.minimum(1).sqrt(), 5 * MAX_GROUP)
        yield "user_chance", _chances(_gram(had, 1 / (1 + np.diff(had.indptr) / 30)), 1)
        yield "user_ease", ease(_gram(had, np.ones(had.shape[0])), 5)

    def _in_lines(self) -> Iterator[View]:
        """Count neighbouring lines of an order, which often come from one page or shelf."""
        order = np.argsort(self._visits.of_event, kind="stable")
        order = order[np.isin(self._visits.item[order], self.items)]
        visit = self._visits.of_event[order]
        item = self.items.searchsorted(self._visits.item[order])
        weights, counts = np.sqrt(self._weights * self._recency), np.zeros_like(self._counts)
        for lag in range(1, LINES_APART + 1):
            at = np.flatnonzero(visit[lag:] == visit[:-lag])
            np.add.at(counts, (item[at], item[at + lag]), weights[visit[at]] / lag)
        counts = counts + counts.T
        yield "neighbouring_lines", counts / (counts.sum(1, keepdims=True) + 5)

    def features(self) -> Features:
        """Describe each item's candidates. Each view is large, and is only made when needed."""
        kinds = self._in_visits(), self._in_periods(), self._in_users(), self._in_lines()
        features = {
            name: np.take_along_axis(view, self.candidates, 1).astype(np.float32)
            for name, view in itertools.chain(*kinds)
        }
        for name, of_all in self._past.traits.items():
            values = of_all[self.items]
            features[f"request_{name}"] = np.broadcast_to(values[:, None], self.candidates.shape)
            features[name] = values[self.candidates]
        return features
