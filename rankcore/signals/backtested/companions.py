"""What will be in a visit with an item, by a network over several ways to count what was."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np

from rankcore.signals.backtested import pasts
from rankcore.signals.backtested.network import Examples, Network
from rankcore.signals.backtested.pairs import Pairs
from rankcore.signals.backtested.pasts import Past
from rankcore.signals.base import Evidence
from rankcore.signals.cooccurrence import ItemLinks
from rankcore.signals.links import NO_KEYS, Links


def _examples(evidence: Evidence) -> Iterator[Examples]:
    """Each item of an order is as likely to be asked about, so all of them are."""
    for past, later in pasts.backtests(evidence):
        if (later.sizes > 1).any() and (past.visits.sizes > 1).any():
            pairs = Pairs(past)
            gains = pairs.counted(later, pasts.hit_values(later.sizes - 1) / later.sizes)
            yield Examples(pairs.features(), np.take_along_axis(gains, pairs.candidates, 1))


@dataclasses.dataclass(frozen=True)
class Companions(ItemLinks):
    """Only the network's answers are kept. There are none with too few orders or items."""

    name: ClassVar[str] = "companions"
    decay = 0.8

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        rows = [NO_KEYS] * len(evidence.items.ids)
        if network := Network.fit(_examples(evidence)):
            pairs = Pairs(Past.whole(evidence))
            described = pairs.items, pairs.items[pairs.candidates], pairs.features()
            for item, candidates, features in zip(*described, strict=True):
                rows[item] = candidates, network(features)
        return cls(Links.of(rows, len(rows)))
