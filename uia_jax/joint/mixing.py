"""Adds up the parts of a search's score or a recommendation's.

By Bayes' rule, an item's odds in a search are the user's odds for it times how much likelier the
query makes it. Counts add what the network cannot hold.

Axes: B requests, N items.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from rankcore.data import sequences
from rankcore.data.tasks import Task
from rankcore.retrieval.base import Change
from rankcore.retrieval.links import Links, ManyKeys
from rankcore.retrieval.visits import flags
from uia_jax.joint.examples import Examples
from uia_jax.joint.moments import PastItems
from uia_jax.joint.popularity import PRIOR
from uia_jax.joint.wording import Wording

LAGS, LAG_DECAY = 6, 0.7  # How many moments follow one, and how much less each counts.
MAX_MOMENT = 50  # Items. Pairs grow with the square of this, and a huge order says little of any.
SUCCESSOR_SCALE = 10.0
COMMON_QUERIES = 256
NOVEL_SHARE = 0.05  # Of later searches, at least, have a query that the log lacks.


class Parts(NamedTuple):
    """The parts of a score, each of which broadcasts to [B, N], or else their weights."""

    preference: Any  # The logits with which the network recommends. A guest's are `popularity`.
    popularity: Any
    wording: Any = 0.0  # The cosine of the item's rare words and the history's.
    successors: Any = 0.0  # How often the item followed those of the history.
    relevance: Any = 0.0  # The log of how much likelier the query makes the item.
    searches: Any = 0.0  # The log of how often any search led to the item.


UNFITTED = {
    Task.SEARCH.label: Parts(0.6, 0.15, wording=3.0, successors=0.5, relevance=0.9, searches=0.05),
    Task.RECOMMEND.label: Parts(0.6, 0.15, wording=3.0, successors=0.5),
}


def _successors(examples: Examples) -> Links:
    """Link each item to those that its users chose soon after."""
    moments, shape = examples.moments, examples.moments.items.shape
    lines, chosen = moments.lines.values, examples.choices[moments.lines.values]
    then = flags(sequences.owners(moments.lines)[chosen], examples.lines.item[lines[chosen]], shape)
    shares = sparse.diags_array((moments.sizes <= MAX_MOMENT) / np.sqrt(moments.sizes))
    counts = np.minimum(moments.places, LAGS)
    later = np.repeat(np.arange(len(moments)), counts)
    lags = sequences.ranges(np.zeros_like(counts), counts)
    ahead = sparse.csr_array((LAG_DECAY**lags, (later - 1 - lags, later)), (len(moments),) * 2)
    first = shares @ moments.items @ sparse.diags_array((1 + examples.counts) ** -0.5)
    rights = ahead @ (shares @ then)
    return Links.between_items(sparse.csr_array(first.T), sparse.csr_array(rights))


@dataclasses.dataclass(frozen=True)
class Counts:
    """What is counted beside the network, in a log that has searches."""

    wording: Wording
    successors: Links
    searches: np.ndarray
    usual_searches: float  # What a later item is granted.

    @classmethod
    def of(cls, examples: Examples) -> Self:
        wording = Wording.fit(examples.data.items.texts, examples.data.keywords)
        searches = np.log1p(examples.searches / PRIOR, dtype=np.float32)
        return cls(wording, _successors(examples), searches, float(np.median(searches)))

    def searched(self, size: int) -> np.ndarray:
        """Return the part `searches` for a catalogue of this size."""
        later = np.full(size - len(self.searches), self.usual_searches, np.float32)
        return np.append(self.searches, later)

    def of_histories(self, habits: PastItems, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the parts `wording` and `successors` for `count` histories."""
        likeness = self.wording.likeness(habits, count)
        offsets = habits.histories.searchsorted(np.arange(count + 1))
        keys = ManyKeys(offsets, habits.items, SUCCESSOR_SCALE * habits.recency)
        return likeness, np.log1p(self.successors.sums(keys, likeness.shape[1]).toarray())

    def update(self, change: Change) -> Self:
        return dataclasses.replace(self, wording=self.wording.update(change))

    def settled(self) -> Self:
        return dataclasses.replace(self, wording=self.wording.settled())


def excess(
    examples: Examples,
    relevance: Callable[[Sequence[str], np.ndarray], np.ndarray],
    blocks: Callable[[int], list[slice]],
) -> np.ndarray:
    """Return the log of how much likelier the average query makes each item.

    That should be zero. The rest is noise, which lifts or sinks an item for the queries that fit
    it. Only the commonest queries are scored, and the others are taken to add no noise.
    """
    counts = np.bincount(examples.lines.query[examples.lines.query >= 0])
    common = np.argsort(-counts, kind="stable")[:COMMON_QUERIES]
    shares, prior = (1 - NOVEL_SHARE) * counts / counts.sum(), np.exp(examples.search_prior)
    total = 1 - shares[common].sum()
    for rows in (common[block] for block in blocks(len(common))):
        logits = relevance([examples.queries[row] for row in rows], examples.query_vectors[rows])
        odds = np.exp(logits - logits.max(1, keepdims=True))
        total += shares[rows] * prior.sum() / (odds @ prior) @ odds
    return np.log(total, dtype=np.float32)


def mixed(parts: Parts, weights: Sequence[float]) -> np.ndarray:
    """Return the logits, [B, N]."""
    total = np.zeros(np.broadcast_shapes(*map(np.shape, parts)), np.float32)
    for part, weight in zip(parts, weights, strict=True):
        if weight and np.ndim(part):
            total += np.float32(weight) * part
    return total
