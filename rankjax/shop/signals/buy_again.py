"""Buy it again: what a user has chosen before, and how likely each item is to recur."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.data.splits import pair_codes
from rankcore.retrieval.base import SILENCE, FromEvents, Proposal, TrainingData, among
from rankcore.retrieval.batches import Batch, from_entries
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.requests import Request

PRIOR_VISITS, PRIOR_USERS = 2, 10  # So that a short record proves little.


class _OwnItems(FromEvents):
    """The base of a signal that scores only what the user has had."""

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.own(row)]


@dataclasses.dataclass(frozen=True)
class BuyAgain(_OwnItems):
    """Scores an item by the share of the user's visits that had it."""

    name: ClassVar[str] = "buy_again"
    title: ClassVar[str] = "Buy it again"

    decay: float = 0.97

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        return cls()

    def chances(self, habits: Habits) -> np.ndarray:
        """Return the score of each of the histories' items."""
        visits = habits.visits_B[habits.owners_P]
        return (habits.shares(self.decay) * visits / (visits + PRIOR_VISITS)).astype(np.float32)

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        if not any(request.history for request in requests):
            return [SILENCE] * len(requests)
        habits = Batch.of(requests).habits
        return from_entries(requests, habits.offsets, habits.items_P, self.chances(habits), depth)


@dataclasses.dataclass(frozen=True)
class SkippedLastOrder(_OwnItems):
    """Flags what the user has had, but not on their last visit, which may have stocked them up."""

    name: ClassVar[str] = "skipped_last_order"
    title: ClassVar[str] = "Bought before the last visit"

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        return cls()

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        for request in requests:
            history = request.history
            latest = history.times == history.times.max(initial=-np.inf)
            items = np.setdiff1d(history.items, history.items[latest])
            yield among(request, items, np.ones(len(items)), depth)


@dataclasses.dataclass(frozen=True)
class RepurchaseRate(_OwnItems):
    """Scores an item that the user has had by how often others had it again on a later visit."""

    name: ClassVar[str] = "repurchase_rate"
    title: ClassVar[str] = "Repurchase rate"

    rates: np.ndarray  # The last one is of all items together, and stands for any later item.

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        visits, size = data.visits, data.visits.item_count
        later = np.searchsorted(visits.users, visits.users, "right") - np.arange(len(visits)) - 1
        visit, item = visits.items.nonzero()
        visit, item = visit[visits.users[visit] >= 0], item[visits.users[visit] >= 0]
        _, first, times = np.unique(
            pair_codes(visits.users[visit], item), return_index=True, return_counts=True
        )
        chances = later[visit[first]]
        again, could = (
            np.bincount(item[first], n / (chances + 1), size + 1) for n in (times - 1, chances)
        )
        usual = again.sum() / max(could.sum(), 1)
        return cls(((again + PRIOR_USERS * usual) / (could + PRIOR_USERS)).astype(np.float32))

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        for request in requests:
            items = np.unique(request.history.items)
            yield among(request, items, self.rates.take(items, mode="clip"), depth)
