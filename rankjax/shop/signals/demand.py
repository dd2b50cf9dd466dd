"""What sells now, and to this customer. It orders a search's matches where no clicks can."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.data.tasks import Task
from rankcore.retrieval.base import SILENCE, FromEvents, Proposal, TrainingData, among, looked_up
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.requests import NO_ROWS, History, Request
from rankjax.shop.signals.buy_again import PRIOR_VISITS, BuyAgain

NOW, USUALLY = 0.04, 0.3  # Half-lives, as shares of the log's visits.
FLOOR = 0.01  # Every item is granted this share of the mean item's rate.
VERBATIM = 7  # How much likelier a search is for an item that has its very words, in their order.
SPAN, LOWEST = 8, 0.1  # A score falls from 1 by the logarithm of demand over SPAN, to LOWEST.


def _rates(data: TrainingData, half_life: float) -> np.ndarray:
    """Return each item's share of the recent visits, and last that of an item added later.

    An item that has never sold may just be new, so it gets the median. One that is added later
    is new for certain. It gets the mean, which a few best-sellers lift well above the median.
    """
    weights, sold = data.visits.lately(half_life), data.visits.items.sum(0) > 0
    rates = weights @ data.visits.items / weights.sum()
    mean = rates[sold].mean()
    rates = np.append(np.where(sold, rates, np.median(rates[sold])), mean)
    return (rates + FLOOR * mean).astype(np.float32)


def _scaled(demand: np.ndarray, highest: float) -> np.ndarray:
    return np.clip(1 + np.log(demand / highest) / SPAN, LOWEST, 1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Demand(FromEvents):
    """Scores the items that have all of a search's words, and any substitute for an item."""

    name: ClassVar[str] = "demand"
    title: ClassVar[str] = "Matches by recent sales"
    now: np.ndarray
    usually: np.ndarray

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        return cls(_rates(data, NOW), _rates(data, USUALLY))

    def _of(self, history: History, rows: np.ndarray) -> np.ndarray:
        """Estimate each item's probability of being in the user's next visit."""
        now = self.now.take(rows, mode="clip")
        if not len(history):
            return now
        habits = Habits([history])
        own = looked_up(habits.items_P, BuyAgain().chances(habits), rows)
        others = PRIOR_VISITS / (PRIOR_VISITS + len(habits.times_V))
        # A habit fades with the item, which may be out of season or out of stock.
        return others * now + own * np.sqrt(now / self.usually.take(rows, mode="clip"))

    @functools.cached_property
    def _highest(self) -> float:
        return float(self.now.max())

    def _proposal(self, request: Request, depth: int) -> Proposal:
        if request.task == Task.SIMILAR:
            return Proposal(
                NO_ROWS,
                SILENCE.scores,
                lambda rows: _scaled(self._of(request.history, rows), self._highest),
            )
        if not len(request.matches):
            return SILENCE
        demand = self._of(request.history, request.matches)
        demand[request.matches.searchsorted(request.verbatim)] *= VERBATIM
        return among(request, request.matches, _scaled(demand, demand.max()), depth)

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        return (self._proposal(request, depth) for request in requests)

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.own(row), facts.recent(row)]
