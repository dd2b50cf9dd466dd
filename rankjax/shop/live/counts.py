"""Lets popularity and the co-purchase counts follow the events since training."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse

from rankcore.data.dataset import Dataset
from rankcore.data.schema import TRAIN
from rankcore.io import records
from rankcore.retrieval import batches, patches
from rankcore.retrieval.base import Proposal, Signal, TrainingData
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.links import Links
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.requests import Request
from rankcore.retrieval.visits import Visits
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.serving.events.received import Received
from rankjax.shop.live import log
from rankjax.shop.signals import cooccurrence
from rankjax.shop.signals.cooccurrence import BoughtTogether, capped, scaled

# These take one pass over the visits, so they are simply fitted again.
REFITTED = ("popularity", "recent_popularity", "trend", "demand")


@dataclasses.dataclass(frozen=True)
class LiveTogether(BoughtTogether):
    """Adds the pairs of the later visits to the trained links, which are not counted again."""

    trained_share: np.ndarray  # Of each item's visits.
    later: Links

    @classmethod
    def of(cls, trained: Links, visits: Visits, since: float) -> Self:
        weights = visits.weights(cooccurrence.TOGETHER_HALF_LIFE) * (visits.sizes > 1)
        prior = cooccurrence.SHRINKAGE * np.average(weights, weights=visits.sizes) or 1
        total = weights @ visits.items + prior
        is_later = (visits.times > since) & (weights > 0)
        groups = capped(visits.items[is_later], cooccurrence.MAX_GROUP)
        later = Links.of([], visits.item_count)
        if len(items := np.unique(groups.indices)):
            given = scaled(weights[is_later], groups[:, items]).T.tocsr()
            links = Links.between_items(scaled(1 / total[items], given), groups[:, items])
            arrays = links.weights, links.items.values, links.items.offsets
            matrix = scipy.sparse.csr_array(arrays, (len(items), len(items)))
            later = Links.among(items, matrix, visits.item_count)
        return cls(trained, 1 - (weights * is_later) @ visits.items / total, later)

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        keys = self._keys(requests)
        older = keys.weights * self.trained_share.take(keys.keys, mode="clip")
        parts = self.links.followed(keys._replace(weights=older)), self.later.followed(keys)
        offsets, items, weights = zip(*parts, strict=True)
        owners = np.concatenate([np.arange(len(requests)).repeat(np.diff(o)) for o in offsets])
        order = owners.argsort(kind="stable")
        entries = np.concatenate(items)[order], np.concatenate(weights)[order]
        return batches.from_entries(requests, np.add(*offsets), *entries, depth)


def _refitted(signal: Any, data: TrainingData, unseen: np.ndarray) -> Signal:
    """Fit a signal again. An item that was added since, and has no event yet, stays average."""
    signal = type(signal).fit(data)
    if not isinstance(signal, Popularity):
        return signal
    return type(signal)(np.where(unseen, signal.values[~unseen].mean(), signal.values))


@dataclasses.dataclass(frozen=True)
class Counter:
    """Gives the counting signals as they are after the latest events."""

    workdir: Workdir
    trained: Mapping[str, Signal]

    @functools.cached_property
    def _log(self) -> Dataset | None:
        folder = self.workdir / preparation.STAGE
        return records.load(folder, Dataset) if (folder / records.MANIFEST).exists() else None

    def __call__(self, catalogue: Catalogue, received: Received) -> dict[str, Signal]:
        counting = (*REFITTED, BoughtTogether.name)
        signals = {name: each for name, each in self.trained.items() if name in counting}
        if not len(received) or self._log is None:
            return signals
        events = log.with_received(self._log, received, patches.whole(catalogue.items.ids), TRAIN)
        every, vectors = np.arange(len(events.item)), catalogue.dense.vectors
        data = TrainingData(catalogue.items, vectors, events, every, events.user, _no_vectors)
        unseen = np.bincount(events.item, minlength=len(catalogue.origin)) == 0
        unseen[: self._log.item_count] = False
        since = np.nan_to_num(self._log.events.time).max()
        return {
            name: LiveTogether.of(each.links, data.visits, since)
            if isinstance(each, BoughtTogether)
            else _refitted(each, data, unseen)
            for name, each in signals.items()
        }


def _no_vectors(asked: Sequence[tuple[int, str]]) -> np.ndarray:
    raise AssertionError("A counting signal reads no request's vector.")
