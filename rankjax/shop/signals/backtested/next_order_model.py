"""What a user's next visit will hold, by a network over their rhythm and each item's fortunes.

A stored network finds its features by name, so a name must keep its meaning for good.
Axes: B histories, P pairs of a history and an item that it has, I items, C candidates.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.data.tasks import Task
from rankcore.retrieval import batches
from rankcore.retrieval import visits as visiting
from rankcore.retrieval.base import SILENCE, FromEvents, Proposal, TrainingData
from rankcore.retrieval.batches import Batch
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.links import Links, ManyKeys, nearest
from rankcore.retrieval.requests import HISTORY, Request, is_in
from rankjax.shop.signals.backtested import pasts, rhythms
from rankjax.shop.signals.backtested.fitting import MAX_QUERIES, Completion, Recipe
from rankjax.shop.signals.backtested.forecast import DECAY, Forecast
from rankjax.shop.signals.backtested.network import Examples, Features, Network, Size
from rankjax.shop.signals.backtested.pasts import LATELY, Clock, Past
from rankjax.shop.signals.buy_again import RepurchaseRate
from rankjax.shop.signals.cooccurrence import UserEase

ITEMS = 5000  # The most chosen ones, which are candidates beside the user's own.
CANDIDATES, OWN = 112, 64  # So that some are left for a request that wants no repeats.
HISTORIES_AT_A_TIME = 256
Places = tuple[np.ndarray, np.ndarray]  # In a [B, I] matrix, by history.


@dataclasses.dataclass(frozen=True)
class Describer:
    """Picks and describes the candidates for a user's next visit, by what a past says of items."""

    clock: Clock
    trait_names: list[str]
    traits: np.ndarray  # [items, traits]
    common: np.ndarray  # The most chosen items, ascending.
    forecast: Forecast
    ease: UserEase
    alike: Links  # By text, among `common`.

    @classmethod
    def of(cls, past: Past) -> Self:
        data, common = past.data, visiting.commonest(past.chances(LATELY), ITEMS)
        named = past.traits | {"repurchase_rate": RepurchaseRate.fit(data).rates[:-1]}
        traits, vectors = np.column_stack(list(named.values())), data.vectors[common]
        alike = nearest(vectors @ vectors.T, 30, sharpness=8, shares=False)
        models = Forecast.fit(data), UserEase.fit(data), Links.among(common, alike, len(traits))
        return cls(past.clock, list(named), traits, common, *models)

    @functools.cached_property
    def _traits(self) -> dict[str, np.ndarray]:
        return dict(zip(self.trait_names, np.array(self.traits.T, order="C"), strict=True))

    def _likeliest(
        self, items_I: np.ndarray, advice_BxI: np.ndarray, own: Places, shares: np.ndarray
    ) -> np.ndarray:
        """Pick candidates by a rule of thumb, among the common items and the user's `own`."""
        rough = advice_BxI + 0.2 * self._traits["popularity_now"][items_I]
        trends = np.sqrt(self._traits["trend"][items_I])
        of_own = (rough[own] + 0.3 * shares) * trends[own[1]]
        rough *= trends
        np.maximum(rough, batches.POSITIVE, out=rough)
        rough[:, ~is_in(items_I, self.common)] = 0
        ranks = np.arange(len(shares)) - own[0].searchsorted(own[0])
        of_own[np.lexsort((-of_own, own[0]))[ranks >= OWN]] = batches.POSITIVE
        rough[own] = of_own
        count = min(CANDIDATES, len(self.common))
        return batches.best(rough, count)[1].reshape(-1, count)

    def described(self, habits: Habits) -> tuple[np.ndarray, Features]:
        """Return the candidates after histories that are not empty, [B, C], and their features."""
        known = np.flatnonzero(habits.items_P < len(self.traits))
        had, shares_P = habits.items_P[known], habits.shares(DECAY)
        rare = np.unique(had[~is_in(had, self.common)])
        items_I = np.insert(self.common, self.common.searchsorted(rare), rare)
        own = habits.owners_P[known], items_I.searchsorted(had)
        forecast = self.forecast.scores(habits, items_I)
        alike = self.alike.table(ManyKeys(habits.offsets, habits.items_P, shares_P), items_I)
        ease = self.ease.links.table(self.ease.usual_items(habits), items_I)
        places_BxC = self._likeliest(items_I, forecast + 0.02 * alike, own, shares_P[known])

        pairs = np.full(forecast.shape, -1, np.int32)  # -1 finds the 0 that is appended below.
        pairs[own] = known
        flat_BxC = places_BxC + len(items_I) * np.arange(len(habits))[:, None]
        rows_BxC, pairs_BxC = items_I[places_BxC], pairs.take(flat_BxC).astype(int)
        advice = {"forecast": forecast, "like_own_by_text": alike, "user_ease": ease}
        features = {name: each.take(flat_BxC) for name, each in advice.items()}
        for name, of_pairs in rhythms.of_items(habits, self.clock).items():
            features[name] = np.append(of_pairs, 0).astype(np.float32).take(pairs_BxC)
        for name, of_users in rhythms.of_users(habits, self.clock).items():
            features[name] = of_users.astype(np.float32)[:, None].repeat(rows_BxC.shape[1], 1)
        return rows_BxC, features | {n: each.take(rows_BxC) for n, each in self._traits.items()}


def _examples(data: TrainingData) -> Iterator[Examples]:
    """Make a query of each returning user's first visit after the past."""
    for past, later in pasts.backtests(data):
        users, firsts = np.unique(later.users, return_index=True)
        returning = firsts[(users >= 0) & np.isin(users, past.visits.users)]
        if len(asked := np.random.default_rng(0).permutation(returning)[:MAX_QUERIES]):
            describer, logged = Describer.of(past), past.data.histories
            histories = [logged.before(user, np.inf, HISTORY) for user in later.users[asked]]
            starts = range(0, len(asked), HISTORIES_AT_A_TIME)
            blocks = (Habits(histories[at : at + HISTORIES_AT_A_TIME]) for at in starts)
            rows, parts = zip(*map(describer.described, blocks), strict=True)
            features = {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}
            hits = later.items[asked[:, None], np.concatenate(rows)].toarray() > 0
            yield Examples(features, hits * pasts.hit_values(later.sizes[asked, None]))


@dataclasses.dataclass(frozen=True)
class NextOrderModel(FromEvents):
    """Scores an item by its share of what the user's next visit will hold."""

    name: ClassVar[str] = "next_order_model"
    title: ClassVar[str] = "Next-visit network"
    network: Network
    describer: Describer

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        proposals = [SILENCE] * len(requests)
        places = [at for at, r in enumerate(requests) if r.task == Task.RECOMMEND and r.history]
        if not places:
            return proposals
        is_all = len(places) == len(requests)
        asked = Batch.of(requests if is_all else [requests[at] for at in places])
        rows_BxC, features = self.describer.described(asked.habits)
        entries = rows_BxC.ravel(), self.network(features).ravel()
        offsets = rows_BxC.shape[1] * np.arange(len(asked) + 1)
        for at, found in zip(
            places, batches.from_entries(asked, offsets, *entries, depth), strict=True
        ):
            proposals[at] = found
        return proposals


def _present(data: TrainingData) -> Completion:
    return functools.partial(NextOrderModel, describer=Describer.of(Past.whole(data)))


# A backtest has few returning users, so continuing on the latest ones alone learns their noise.
RECIPE = Recipe(
    "the next-visit network",
    (8, 10),
    _examples,
    _present,
    Size(128, 1800),
    (3, 5000),
    continues=False,
)
