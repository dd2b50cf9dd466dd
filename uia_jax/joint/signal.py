"""A trained joint network as a signal, whose scores are probabilities over the whole catalogue.

Axes: B requests, N items, D width.
"""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
import pyarrow as pa
from flax import traverse_util

from rankcore.data import tables
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.nn.sequence import items
from rankcore.retrieval import patches
from rankcore.retrieval.base import SILENCE, Change, Needs, Proposal
from rankcore.retrieval.batches import from_table
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.requests import NO_HISTORY, Request
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from uia_jax.joint import mixing, network, reading
from uia_jax.joint.examples import Examples
from uia_jax.joint.matches import Matcher, numbered
from uia_jax.joint.mixing import Counts, Parts
from uia_jax.joint.moments import PastItems
from uia_jax.joint.network import Weights
from uia_jax.joint.popularity import HALF_LIVES
from uia_jax.joint.settings import JointSettings

BLOCK_SCORES = 2**21  # Of a block of requests.
LOWEST = -64  # The log of the least odds, whose probability float32 can still hold.


class _Askers(NamedTuple):
    """What the network knows of those who make some requests."""

    personal: np.ndarray  # Flags those that have a history.
    states: np.ndarray
    habits: PastItems | None


def _item_vectors(
    params: Params, known: items.Features, popularity: np.ndarray, searches: bool
) -> np.ndarray:
    parts = items.embed(params["items"], known), popularity, *([known.text] if searches else [])
    return np.concatenate(parts, 1, dtype=np.float32)


def _on_devices(weights: dict[str, np.ndarray]) -> Params:
    return devices.replicate(traverse_util.unflatten_dict(weights, sep=".")["users"])


def _mean_level(vectors: np.ndarray, settings: JointSettings) -> np.ndarray:
    """Return one popularity for each of these items' vectors."""
    return vectors[:, settings.width : settings.width + len(HALF_LIVES)].mean(1)


def _probabilities(requests: Sequence[Request], logits_BxN: np.ndarray) -> np.ndarray:
    """Take the softmax in place. The items that a request names get the least."""
    for logits_N, request in zip(logits_BxN, requests, strict=True):
        if request.items:
            logits_N[list(request.items)] = -np.inf
    logits_BxN -= logits_BxN.max(1, keepdims=True, initial=-1e30)
    odds = np.exp(np.maximum(logits_BxN, LOWEST, out=logits_BxN), out=logits_BxN)
    odds /= odds.sum(1, keepdims=True)
    return odds


@dataclasses.dataclass(frozen=True, kw_only=True)
class Joint(Dense):
    """An item's vector is its embedding, its popularity and, for search, its whitened text."""

    name: ClassVar[str] = "joint"
    title: ClassVar[str] = "Joint model"
    needs: ClassVar[Needs] = Needs.LOG

    settings: JointSettings
    weights: dict[str, np.ndarray]
    tasks: list[str]  # Those that it was trained for.
    codes: np.ndarray  # Of the attributes of the items that it was trained with.
    newcomer: np.ndarray  # The popularity of a later item: the median of those that have sold.
    usual_gap: float
    queries: pa.Array
    past_queries: np.ndarray  # What each of `queries` adds to a line of a history.
    matcher: Matcher | None
    excess: np.ndarray  # Of the relevance of each item that it was trained with.
    counts: Counts | None
    mixes: dict[str, list[float]]  # The weights of `Parts`, by task, if the log has searches.

    @classmethod
    def of(cls, examples: Examples, params: Params) -> Self:
        params, popularity = jax.tree.map(np.asarray, params), examples.popularity.now
        text, queries = examples.data.vectors, examples.query_vectors
        known = items.features(params["items"], text, examples.codes, np.arange(len(text)))
        searches = Task.SEARCH in examples.tasks
        joint = cls(
            _item_vectors(params, known, popularity, searches),
            settings=examples.settings,
            weights=traverse_util.flatten_dict(params, sep="."),
            tasks=[task.label for task in examples.tasks],
            codes=examples.codes,
            newcomer=np.median(popularity[examples.counts > 0], axis=0),
            usual_gap=examples.moments.usual_gap(),
            queries=tables.strings(examples.queries),
            past_queries=network.past_queries(params, items.whitened(params["items"], queries)),
            matcher=examples.matcher,
            excess=np.zeros(0, np.float32),
            counts=Counts.of(examples) if searches else None,
            mixes={task: list(each) for task, each in mixing.UNFITTED.items() if searches},
        )
        if not searches:
            return joint
        excess = mixing.excess(examples, joint._relevance, joint.blocks)
        return dataclasses.replace(joint, excess=excess)

    @functools.cached_property
    def _params(self) -> Params:
        return traverse_util.unflatten_dict(self.weights, sep=".")

    @property
    def _reader(self) -> reading.Reader:
        own = self.settings, self._params, self.memo(_on_devices, self.weights), self.vectors
        queries = self.memo(numbered, self.queries), self.past_queries
        return reading.Reader(*own, *queries, self.usual_gap)

    def _scores(self, *vectors: np.ndarray) -> np.ndarray:
        """Return [B, N] for these parts of the requests' vectors, in the order of the items'."""
        whole = np.concatenate(vectors, 1, dtype=np.float32)

        def scores(rows: np.ndarray) -> np.ndarray:
            return (whole @ rows[:, : whole.shape[1]].T).T

        return patches.overlaid(scores(patches.base(self.vectors)), self.vectors, scores).T

    def _personal(
        self, vectors: np.ndarray, weights: Weights, habits: PastItems | None
    ) -> np.ndarray:
        logits = self._scores(vectors, weights.popularity)
        if habits:
            rows, columns, values = habits
            logits[rows, columns] += (weights.habits[rows] * values).sum(1)
        return logits

    def _relevance(self, texts: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """Return [B, N]: the log of how much likelier each query makes each item."""
        assert self.matcher
        params, count = self._params, len(texts)
        text = items.whitened(params["items"], vectors)
        asked, guests = network.queries(params, text), np.zeros(count, bool)
        found, weights = network.request(params, asked, guests, asked, np.full(count, Task.SEARCH))
        logits = self._scores(found, 0 * weights.popularity, weights.cosine * text)
        features = self.matcher.products(texts).features(np.arange(count))
        logits += np.einsum("bf,fbn->bn", weights.matches, features)
        logits[:, : len(self.excess)] -= self.excess
        return logits

    def _askers(self, task: int, requests: Sequence[Request]) -> _Askers:
        """Read the requests' histories. Only a recommendation needs a state for a guest."""
        histories = [each.history if self.settings.history else NO_HISTORY for each in requests]
        personal = np.array([len(each) > 0 for each in histories])
        if task == Task.RECOMMEND or personal.any():
            return _Askers(personal, *self._reader(histories))
        return _Askers(personal, np.zeros((len(requests), self.settings.width), np.float32), None)

    def _preference(self, askers: _Askers) -> np.ndarray:
        return self._personal(*network.recommend(self._params, askers.states), askers.habits)

    def parts(self, task: int, requests: Sequence[Request]) -> Parts:
        """Return the parts of the scores of searches, or of requests to recommend."""
        assert self.counts
        askers = self._askers(task, requests)
        sales = self.memo(_mean_level, patches.base(self.vectors), self.settings)
        sales = patches.overlaid(sales, self.vectors, lambda rows: _mean_level(rows, self.settings))
        parts = Parts(sales, sales)
        if askers.habits:
            liked = self._preference(askers)
            liked[~askers.personal & (task == Task.SEARCH)] = sales
            parts = Parts(liked, sales, *self.counts.of_histories(askers.habits, len(requests)))
        if task == Task.SEARCH:
            texts, vectors = zip(*((each.text, each.vector) for each in requests), strict=True)
            relevance, searches = self._relevance(texts, np.stack(vectors)), self.counts.searched
            return parts._replace(relevance=relevance, searches=searches(len(sales)))
        return parts

    def _logits(self, task: Task, requests: Sequence[Request]) -> np.ndarray:
        """Return [B, N] for requests of one task."""
        if task.label in self.mixes:
            return mixing.mixed(self.parts(task, requests), self.mixes[task.label])
        askers = self._askers(task, requests)
        if task == Task.RECOMMEND:
            return self._preference(askers)
        asked = askers.personal, self._anchors(requests), np.full(len(requests), task)
        return self._personal(*network.request(self._params, askers.states, *asked), askers.habits)

    def _anchors(self, requests: Sequence[Request]) -> np.ndarray:
        """Embed the items that each request names, or else the text that it has in their place."""
        named, own = Ragged.of([each.items for each in requests]), self._params["items"]
        embeddings = self.vectors[named.values][:, : self.settings.width]
        asked = reading.means(embeddings, np.arange(len(embeddings)), named.lengths)
        for at in np.flatnonzero(named.lengths == 0).tolist():
            asked[at] = items.whitened(own, requests[at].vector[None]) @ own["text"]
        return asked

    def blocks(self, count: int) -> list[slice]:
        """Cut so many requests into blocks whose scores fit in memory."""
        size = max(1, BLOCK_SCORES // len(self.vectors))
        return [slice(start, start + size) for start in range(0, count, size)]

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        for block in (requests[each] for each in self.blocks(len(requests))):
            found = [SILENCE] * len(block)
            for task in map(Task.named, self.tasks):
                if places := [at for at, each in enumerate(block) if each.task == task]:
                    asked = [block[at] for at in places]
                    odds = _probabilities(asked, self._logits(task, asked))
                    for at, each in zip(places, from_table(asked, odds, depth), strict=True):
                        found[at] = each
            yield from found

    def mixing_like(self, earlier: "Joint") -> Self:
        """Return the signal with the mixes of the one that it is a refit of."""
        mixes = {task: earlier.mixes.get(task, own) for task, own in self.mixes.items()}
        return dataclasses.replace(self, mixes=mixes)

    def update(self, change: Change) -> Self:
        rows, width = change.rows, self.settings.width
        trained = rows < len(self.codes)
        codes = np.where(trained[:, None], self.codes.take(rows, 0, mode="clip"), -1)
        popularity = np.tile(self.newcomer, (len(rows), 1))
        popularity[trained] = self.vectors[rows[trained]][:, width : width + len(self.newcomer)]
        known = items.features(self._params["items"], change.vectors, codes, rows)
        vectors = _item_vectors(self._params, known, popularity, self.matcher is not None)
        matcher = self.matcher and self.matcher.update(change)
        counts = self.counts and self.counts.update(change)
        return dataclasses.replace(self.patched(rows, vectors), matcher=matcher, counts=counts)

    def settled(self) -> Self:
        counts = self.counts and self.counts.settled()
        return dataclasses.replace(self, vectors=patches.whole(self.vectors), counts=counts)
