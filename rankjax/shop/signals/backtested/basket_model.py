"""What will be in a visit with an item, by a network over several ways to count what was."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.links import NO_KEYS, Links
from rankjax.shop.signals.backtested import pasts
from rankjax.shop.signals.backtested.fitting import Completion, Recipe
from rankjax.shop.signals.backtested.network import Examples, Network, Size
from rankjax.shop.signals.backtested.pairs import Pairs
from rankjax.shop.signals.backtested.pasts import Past
from rankjax.shop.signals.cooccurrence import ItemLinks


def _examples(data: TrainingData) -> Iterator[Examples]:
    """Make a query of each item, since any item of an order is as likely to be asked about."""
    for past, later in pasts.backtests(data):
        if (later.sizes > 1).any() and (past.visits.sizes > 1).any():
            pairs = Pairs(past)
            gains = pairs.counted(later, pasts.hit_values(later.sizes - 1) / later.sizes)
            yield Examples(pairs.features(), np.take_along_axis(gains, pairs.candidates, 1))


@dataclasses.dataclass(frozen=True)
class BasketModel(ItemLinks):
    """Keeps only the network's answers, as links between the most chosen items."""

    name: ClassVar[str] = "basket_model"
    title: ClassVar[str] = "Bought-together network"
    decay = 0.8


def _present(data: TrainingData) -> Completion:
    pairs, size = Pairs(Past.whole(data)), len(data.items.ids)
    items, candidates, features = pairs.items, pairs.items[pairs.candidates], pairs.features()

    def complete(network: Network) -> BasketModel:
        rows = [NO_KEYS] * size
        for item, linked, scores in zip(items, candidates, network(features), strict=True):
            rows[item] = linked, scores
        return BasketModel(Links.of(rows, size))

    return complete


RECIPE = Recipe(
    "the bought-together network", (7, 9), _examples, _present, Size(64, 900), (2, 2000)
)
