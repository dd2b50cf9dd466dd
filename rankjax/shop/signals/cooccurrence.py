"""What is chosen along with a request's items, or with those of its user's history."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import scipy.sparse

from rankcore.data.tasks import Task
from rankcore.retrieval import visits as visiting
from rankcore.retrieval.base import FromEvents, Proposal, TrainingData
from rankcore.retrieval.batches import Batch
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.links import NO_KEYS, Links, ManyKeys, strongest
from rankcore.retrieval.requests import Request
from rankjax.shop.signals.ridge import inverse

HALF_LIFE, TOGETHER_HALF_LIFE = 0.35, 0.5  # As shares of the visits.
SHRINKAGE = 2.0  # Visits without a partner that every item is given, so one visit proves little.
HISTORY_ITEMS = 100
# Pairs grow with the square of a group's size, and a huge group says little about any of them.
MAX_GROUP = 200
EASE_ITEMS = 5000  # The most chosen ones. Its cost grows with the cube of this.


def capped(groups: scipy.sparse.csr_array, limit: int) -> scipy.sparse.csr_array:
    """Thin each row at random to about `limit` entries."""
    sizes, thinned = np.diff(groups.indptr), groups.copy()
    thinned.data *= np.random.default_rng(0).random(groups.nnz) * np.repeat(sizes, sizes) < limit
    thinned.eliminate_zeros()
    return thinned


def scaled(weights: np.ndarray, matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    return scipy.sparse.diags_array(weights.astype(np.float32)) @ matrix


def _chances(
    weights: np.ndarray, asked: scipy.sparse.csr_array, then: scipy.sparse.csr_array
) -> Links:
    """Link each item of `asked` to the others by their probability in the same row of `then`."""
    given = scaled(weights * (np.diff(then.indptr) > 0), asked).T.tocsr()
    prior = SHRINKAGE * (given.data.mean() if given.nnz else 1)
    return Links.between_items(scaled(1 / (given.sum(1) + prior), given), then)


@dataclasses.dataclass(frozen=True)
class ItemLinks(FromEvents):
    """Scores an item by its links from the request's items, or from those of the history."""

    decay: ClassVar[float]  # Of a history's visits.

    links: Links

    def usual_items(self, habits: Habits) -> ManyKeys:
        """Return each history's most usual items, with weights that add up to 1."""
        shares = habits.shares(self.decay)
        for long in np.flatnonzero(np.diff(habits.offsets) > HISTORY_ITEMS).tolist():
            own = shares[habits.span(long)]
            own[np.argpartition(-own, HISTORY_ITEMS)[HISTORY_ITEMS:]] = 0
        shares /= np.bincount(habits.owners_P, shares)[habits.owners_P]
        return ManyKeys(habits.offsets, habits.items_P, shares)

    def _keys(self, requests: Sequence[Request]) -> ManyKeys:
        if all(request.task == Task.RECOMMEND for request in requests):
            return self.usual_items(Batch.of(requests).habits)
        keys = [
            (np.array(each.items, int), np.full(len(each.items), 1 / max(len(each.items), 1)))
            for each in requests
        ]
        if places := [at for at, each in enumerate(requests) if each.task == Task.RECOMMEND]:
            _, items, shares = self.usual_items(habits := Batch.of(requests).habits)
            for at in places:
                keys[at] = items[habits.span(at)], shares[habits.span(at)]
        return ManyKeys.of(keys)

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.together(row)]

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        return self.links.propose(requests, self._keys(requests), depth)


class BoughtTogether(ItemLinks):
    """Scores an item by its probability in a visit with the request's. Recent ones count more."""

    name: ClassVar[str] = "bought_together"
    title: ClassVar[str] = "Co-purchase counts"
    decay = 0.8

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits = data.visits
        groups = capped(scaled(visits.sizes > 1, visits.items), MAX_GROUP)
        return cls(_chances(visits.weights(TOGETHER_HALF_LIFE), groups, groups))


class BoughtNext(ItemLinks):
    """Scores an item by its probability in the few visits that follow the request's items."""

    name: ClassVar[str] = "bought_next"
    title: ClassVar[str] = "Next-visit counts"
    decay = 0.5
    LAGS = 3

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits = data.visits
        groups = capped(scaled(visits.users >= 0, visits.items), MAX_GROUP // 4)
        ahead = scipy.sparse.csr_array((len(visits), len(visits)), dtype=np.float32)
        for lag in range(1, min(cls.LAGS + 1, len(visits))):
            same = (visits.users[lag:] == visits.users[:-lag]) * np.float32(0.5**lag)
            ahead += scipy.sparse.diags_array(same, offsets=lag, shape=ahead.shape)
        weights = visiting.recency(visits.times, HALF_LIFE) / np.maximum(np.diff(groups.indptr), 1)
        return cls(_chances(weights, groups, ahead @ groups))


def ease(gram: np.ndarray, ridge: float) -> np.ndarray:
    """Solve EASE (Steck 2019): a ridge regression of each item on all others, in closed form.

    `ridge` is in units of the mean of the diagonal. `gram` is overwritten.
    """
    weights = inverse(gram.T, ridge)  # It is symmetric, and SciPy lays it out by columns.
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def _regressed(groups: scipy.sparse.csr_array, ridge: float) -> Links:
    groups = capped(scaled(np.diff(groups.indptr) > 1, groups), 5 * MAX_GROUP)
    counts, rows = groups.power(2).sum(0), [NO_KEYS] * groups.shape[1]
    items = visiting.commonest(counts, EASE_ITEMS)
    if len(items):
        weights = ease((groups[:, items].T @ groups[:, items]).toarray(), ridge)
        for item, row in zip(items, weights, strict=True):
            rows[item] = strongest(items, row)
    return Links.of(rows, groups.shape[1])


class UserEase(ItemLinks):
    """Scores by EASE over all that each user chose, the recent counting more."""

    name: ClassVar[str] = "user_ease"
    title: ClassVar[str] = "EASE"
    decay = 0.9

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits = data.visits
        users = visits.by_user(visiting.recency(visits.times, HALF_LIFE))
        return cls(_regressed((users @ visits.items).minimum(1).sqrt(), ridge=5))


class VisitEase(ItemLinks):
    """Scores by EASE over each visit's items."""

    name: ClassVar[str] = "visit_ease"
    title: ClassVar[str] = "EASE over visits"
    decay = 0.85

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits = data.visits
        weights = np.sqrt(visiting.recency(visits.times, HALF_LIFE) / visits.sizes)
        return cls(_regressed(scaled(weights, visits.items), ridge=3))
