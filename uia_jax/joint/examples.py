"""A log as the joint network learns from it: its moments, its requests and its counts."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from rankcore.data import attributes, sequences
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.nn.sequence import items
from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.requests import timed
from uia_jax.joint.matches import Matcher
from uia_jax.joint.moments import Moments, owners_of
from uia_jax.joint.popularity import Popularity
from uia_jax.joint.settings import JointSettings

UNSEARCHED = 1e-3  # Stands in for the searches of an item that none led to.


class Lines(NamedTuple):
    """The events that may be learnt from."""

    item: np.ndarray
    task: np.ndarray
    anchor: np.ndarray  # The item that a `similar` or `complement` request names, or -1.
    query: np.ndarray  # A row of `Examples.queries`, or -1.
    kind: np.ndarray
    weight: np.ndarray
    owner: np.ndarray
    time: np.ndarray
    visited: np.ndarray  # False for a labelled pair that was no part of anybody's visit.


@dataclasses.dataclass(frozen=True)
class Examples:
    settings: JointSettings
    data: TrainingData

    @functools.cached_property
    def _searched(self) -> np.ndarray:
        """The entities that known events searched for, ascending."""
        events, known = self.data.events, self.data.known
        return np.unique(events.request[known[events.task[known] == Task.SEARCH]])

    @functools.cached_property
    def queries(self) -> list[str]:
        return self.data.events.queries.take(self._searched - len(self.data.vectors)).to_pylist()

    @functools.cached_property
    def query_vectors(self) -> np.ndarray:
        if not self.queries:
            return self.data.vectors[:0]
        return self.data.embed([(Task.SEARCH, text) for text in self.queries])

    @functools.cached_property
    def lines(self) -> Lines:
        events, rows = self.data.events, self.data.known
        task, request = events.task[rows], events.request[rows]
        return Lines(
            events.item[rows],
            task,
            np.where(task > Task.SEARCH, request, -1),
            np.where(task == Task.SEARCH, np.searchsorted(self._searched, request), -1),
            events.kind[rows],
            events.weight[rows],
            owners_of(events, rows),
            events.time[rows],
            (task < 0) | (events.session[rows] >= 0) | timed(events)[rows],
        )

    @functools.cached_property
    def moments(self) -> Moments:
        lines = self.lines
        owned = Ragged.grouped(lines.owner, np.arange(len(lines.owner)), 0)
        return Moments.of(owned, lines.item, lines.time, len(self.data.vectors))

    @functools.cached_property
    def orders_teach_complements(self) -> bool:
        """Whether a moment's other items stand in for `complement` labels, which the log lacks."""
        return Task.COMPLEMENT not in self.lines.task and bool((self.moments.sizes > 1).any())

    @functools.cached_property
    def tasks(self) -> list[Task]:
        """The tasks that are both wanted and found in the log."""
        found = set(np.unique(self.lines.task).tolist())
        found |= {Task.COMPLEMENT} if self.orders_teach_complements else set()
        found |= {Task.RECOMMEND} if self.moments.places.any() else set()
        return [task for task in Task if task in found and task.label in self.settings.tasks]

    @property
    def learns_preferences(self) -> bool:
        """Whether the network learns what users choose next, which a search needs too."""
        return Task.RECOMMEND in self.tasks or Task.SEARCH in self.tasks

    @functools.cached_property
    def choices(self) -> np.ndarray:
        """Flags the lines that teach what users choose next."""
        return self.lines.visited if Task.RECOMMEND in self.tasks else self.lines.query >= 0

    @functools.cached_property
    def requests(self) -> tuple[Ragged, np.ndarray]:
        """The lines of each request that was made at a moment, and each moment's first request."""
        lines, order = self.lines, self.moments.lines.values
        asked = np.isin(lines.task[order], self.tasks)
        order, moment = order[asked], sequences.owners(self.moments.lines)[asked]
        keys = [moment, lines.task[order], lines.anchor[order], lines.query[order]]
        distinct, request = np.unique(keys, axis=1, return_inverse=True)
        firsts = np.searchsorted(distinct[0], np.arange(len(self.moments) + 1))
        return Ragged.grouped(request.ravel(), order, 0), firsts

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How many moments each item is in."""
        return np.bincount(self.moments.items.indices, minlength=len(self.data.vectors))

    @functools.cached_property
    def searches(self) -> np.ndarray:
        """How often a search, for whatever query, led to each item."""
        lines = self.lines
        return np.bincount(lines.item, lines.weight * (lines.query >= 0), len(self.counts))

    @functools.cached_property
    def search_prior(self) -> np.ndarray:
        """What training adds to a search's logits.

        The network is thus left to learn only how much likelier a query makes an item, and gains
        nothing from remembering which items were searched for.
        """
        return np.log(self.searches + UNSEARCHED, dtype=np.float32)

    def candidates(
        self, own: np.ndarray, size: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `size` items for a sampled softmax, and the log of how many each stands for.

        They are the distinct items `own`, and then a sample of the others.
        """
        others = np.delete(np.arange(len(self.counts)), own)
        places, multipliers = items.sample(rng, np.sqrt(1 + self.counts[others]), size - len(own))
        corrections = np.pad(np.log(multipliers, dtype=np.float32), (len(own), 0))
        return np.append(own, others[places]).astype(np.int32), corrections

    @functools.cached_property
    def codes(self) -> np.ndarray:
        return attributes.codes(self.data.items.attributes, len(self.data.vectors))

    @functools.cached_property
    def popularity(self) -> Popularity:
        return Popularity.of(self.moments)

    @functools.cached_property
    def matcher(self) -> Matcher | None:
        if Task.SEARCH not in self.tasks:
            return None
        lines, searches = self.lines, self.lines.query >= 0
        clicks = lines.query[searches], lines.item[searches], lines.owner[searches]
        return Matcher.fit(Bm25.fit(self.data), self.queries, *clicks)
