"""What will be in a visit with an item, by a network over several ways to count what was.

One count is noisy. Those of the items that are like either of a pair, by their text or by their
company, say which to trust. Axes: H the most chosen items, C candidates for each.
"""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
import scipy.sparse

from rankcore.signals import cooccurrence
from rankcore.signals import visits as visiting
from rankcore.signals.backtested import pasts
from rankcore.signals.backtested.network import Examples, Network
from rankcore.signals.backtested.pasts import PACES, Past
from rankcore.signals.base import Evidence
from rankcore.signals.cooccurrence import ItemLinks, scaled
from rankcore.signals.links import NO_KEYS, Links, nearest

ITEMS, CANDIDATES = 4000, 64
NOW, USUALLY = PACES[1], PACES[-1]
PERIODS = 50  # Of the log, within each of which items are taken to sell evenly.
LINES_APART = 4


def _gram(groups: scipy.sparse.csr_array, weights: np.ndarray) -> np.ndarray:
    return (scaled(weights, groups).T @ groups).toarray()


def _chances(gram: np.ndarray, prior: float) -> np.ndarray:
    """Of the column's item, given the row's."""
    chances = gram / (gram.diagonal()[:, None] + np.float32(prior))
    np.fill_diagonal(chances, 0)
    return chances


def _side_by_side(past: Past, items: np.ndarray) -> np.ndarray:
    """How often two items were neighbouring lines, as those of one page or shelf are."""
    visits, size = past.visits, past.visits.item_count
    order = np.argsort(visits.of_event, kind="stable")
    visit, item = visits.of_event[order], visits.item[order]
    weights = (past.weights(USUALLY) * past.recency(USUALLY)) ** 0.5
    counts = scipy.sparse.csr_array((size, size), dtype=np.float32)
    for lag in range(1, LINES_APART + 1):
        at = np.flatnonzero(visit[lag:] == visit[:-lag])
        entries = weights[visit[at]] / lag, (item[at], item[at + lag])
        counts += scipy.sparse.csr_array(entries, (size, size))
    counts += counts.T
    return scaled(1 / (counts.sum(1)[items] + 5), counts[items][:, items]).toarray()


def _described(past: Past) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The items [H], each one's candidates among them [H, C], and their features [H, C, F]."""
    visits, weights = past.visits, past.weights(USUALLY) * (past.visits.sizes > 1)
    items = visiting.commonest(past.chances(USUALLY), ITEMS)
    orders = cooccurrence.capped(visits.items[:, items], 2 * cooccurrence.MAX_GROUP)
    now, usual = past.chances(NOW)[items], past.chances(USUALLY)[items]
    floor = usual.mean() / 3

    counts = _gram(orders, weights)
    chances = _chances(counts, prior=2 * np.average(weights, weights=visits.sizes) + 1e-6)
    vectors = past.evidence.vectors[items]
    cosines = vectors @ vectors.T
    by_text = nearest(cosines, 15, sharpness=8)
    rough = (chances + 0.02 * (by_text @ chances) + 0.01 * cosines) * np.sqrt(
        (now + floor) / (usual + floor)
    ) + 0.1 * now
    np.fill_diagonal(rough, -np.inf)
    candidates = np.argsort(-rough, axis=1)[:, : min(CANDIDATES, len(items) - 1)]

    def views() -> Iterator[np.ndarray]:
        """[H, H] each, made one at a time."""
        yield from (chances, chances.T, cosines, _side_by_side(past, items))
        recency = past.recency(USUALLY)
        yield _chances(_gram(orders, recency * (visits.sizes < cooccurrence.MAX_GROUP)), 2)
        ease = cooccurrence.ease(_gram(orders, recency * (visits.sizes > 1) / visits.sizes), 8)
        yield from (ease, ease.T)
        lifts = chances / (usual + 2 * floor)
        for alike in (by_text, nearest(ease, 30)):
            of_alike = alike @ lifts
            yield from (of_alike, lifts @ alike.T, of_alike @ alike.T)

        # Items that were merely on sale at the same time meet often, too.
        periods = visiting.flags(
            (past.ages * PERIODS).astype(int), np.arange(len(visits)), (PERIODS + 1, len(visits))
        )
        sales = (periods @ scaled(weights, orders)).toarray()
        expected = sales.T @ (sales / (periods @ weights + 1e-9)[:, None])
        yield from (expected, (counts + 0.3) / (expected + 0.3))

        by_user = visits.by_user(weights)
        habits = cooccurrence.capped(by_user @ orders, 5 * cooccurrence.MAX_GROUP)
        yield _gram(habits, 1 / (by_user.sum(1) + 0.5)) / (habits.sum(0)[:, None] + 1)
        had = cooccurrence.capped((visits.by_user(recency) @ orders).minimum(1).sqrt(), 1000)
        yield _chances(_gram(had, 1 / (1 + np.diff(had.indptr) / 30)), 1)
        yield cooccurrence.ease(_gram(had, np.ones(had.shape[0])), 5)

    pairs = [np.take_along_axis(view, candidates, 1) for view in views()]
    traits, births = past.traits[items], past.births[items]
    pairs.append(np.abs(births[candidates] - births[:, None]))
    sides = np.broadcast_arrays(traits[:, None], traits[candidates])
    return items, candidates, np.concatenate([np.stack(pairs, -1), *sides], -1, dtype=np.float32)


def _examples(evidence: Evidence) -> Iterator[Examples]:
    """Each item of an order is as likely to be asked about, so all of them are."""
    for past, later in pasts.backtests(evidence):
        if (later.sizes > 1).any() and (past.visits.sizes > 1).any():
            items, candidates, features = _described(past)
            orders = cooccurrence.capped(later.items[:, items], 2 * cooccurrence.MAX_GROUP)
            gains = _gram(orders, pasts.hit_values(later.sizes - 1) / later.sizes / len(later))
            yield Examples(features, np.take_along_axis(gains, candidates, 1))


@dataclasses.dataclass(frozen=True)
class Companions(ItemLinks):
    name: ClassVar[str] = "companions"
    decay = 0.8

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        rows = [NO_KEYS] * len(evidence.items.ids)
        if network := Network.fit(_examples(evidence)):
            items, candidates, features = _described(Past.whole(evidence))
            for item, others, described in zip(items, candidates, features, strict=True):
                rows[item] = items[others], network(described)
        return cls(Links.of(rows, len(rows)))
