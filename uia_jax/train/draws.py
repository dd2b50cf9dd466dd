"""Batches in which each request meets many items: as many requests for every task.

Axes: T tasks, B requests of a task, C candidate items.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse

from rankcore.data.dataset import Dataset
from rankcore.data.schema import TRAIN
from rankcore.data.splits import pair_codes
from rankcore.train import shuffling
from uia_jax.train import negatives
from uia_jax.train.settings import Tuning

BARRED = np.float32(-1e30)
MIN_STEPS_PER_EPOCH = 4  # A small log fits one batch, but needs as many steps as any to be learnt.


class Draw(NamedTuple):
    """One step's requests, the items that they meet, and the softmax's targets."""

    requests: np.ndarray  # [T, B] entities.
    items: np.ndarray  # [C]
    targets: np.ndarray  # [T * B, C]; each row adds up to 1.
    offsets: np.ndarray  # [T * B, C], added to the logits.
    teacher: np.ndarray | None = None  # [T * B, 2], for triples.


class Draws(Protocol):
    """Gives each step its `Draw`."""

    tasks: list[int]
    entities: np.ndarray  # Every request that it may draw.
    steps_per_epoch: int

    def __call__(self, step: int) -> Draw: ...


def clicks(dataset: Dataset, tuning: Tuning, task: int) -> scipy.sparse.csr_array:
    """Count the task's training pairs that the caps keep, [entities, items]."""
    mining, events, rows = tuning.mining, dataset.events, dataset.rows(TRAIN, task)
    requests, items = negatives.capped_pairs(dataset, mining.caps, task, mining.seed, 1)
    shuffled = np.random.default_rng([mining.seed, 2]).permutation(len(items))
    kept = shuffled[: round(tuning.share_of(task) * len(items))]
    codes = pair_codes(events.request[rows], events.item[rows])
    rows = rows[np.isin(codes, pair_codes(requests[kept], items[kept]))]
    counts = np.ones(len(rows), np.float32), (events.request[rows], events.item[rows])
    return scipy.sparse.csr_array(counts, shape=(len(dataset.texts), dataset.item_count))


def _orders(sizes: Sequence[int], batch_size: int, seed: tuple[int, ...]) -> list[shuffling.Epochs]:
    each = min(max(1, batch_size // len(sizes)), max(sizes))
    # A task with fewer examples than that is repeated to fill its part.
    return [
        shuffling.Epochs(size * -(-each // size), each, (*seed, number))
        for number, size in enumerate(sizes)
    ]


class CatalogueDraws:
    """A softmax over the catalogue with all of a request's positives, estimated from a sample.

    The sample holds one positive of each request, and items drawn evenly. Each logit and target
    is corrected by its item's chance to be there, or popular items would be pushed down. Only
    items that training knows take part: the others may just be new.
    """

    def __init__(
        self,
        dataset: Dataset,
        tuning: Tuning,
        tasks: Sequence[int],
        batch_size: int,
        items: int,
        phase: int,
    ) -> None:
        counts = {task: clicks(dataset, tuning, task) for task in tasks}
        self.tasks = [task for task in tasks if counts[task].nnz]
        self._seed = tuning.mining.seed, phase
        self._requests = [np.flatnonzero(np.diff(counts[task].indptr)) for task in self.tasks]
        self.entities = np.concatenate(self._requests)
        self._shares = [
            scipy.sparse.diags_array(1 / counts[task][asked].sum(1)) @ counts[task][asked]
            for task, asked in zip(self.tasks, self._requests, strict=True)
        ]
        self._orders = _orders(list(map(len, self._requests)), batch_size, self._seed)
        self.steps_per_epoch = max(MIN_STEPS_PER_EPOCH, *(o.steps_per_epoch for o in self._orders))

        each = len(self._orders[0](0))
        anchors = self.entities[self.entities < dataset.item_count]
        self._known = np.unique(np.concatenate([anchors, *(each.indices for each in self._shares)]))
        self._size = min(len(self._known), max(items, 2 * each * len(self.tasks)))
        is_whole = self._size == len(self._known)
        self._even = self._size - (0 if is_whole else each * len(self.tasks))
        missed = np.prod([(1 - shares.mean(0)) ** each for shares in self._shares], axis=0)
        self._chance = (1 - missed * (1 - self._even / len(self._known))).astype(np.float32)

    def __call__(self, step: int) -> Draw:
        rng = np.random.default_rng([*self._seed, step])
        rows = [
            order(step) % len(asked)
            for order, asked in zip(self._orders, self._requests, strict=True)
        ]
        requests = np.stack([asked[row] for asked, row in zip(self._requests, rows, strict=True)])
        shares = scipy.sparse.vstack(
            [s[row] for s, row in zip(self._shares, rows, strict=True)], "csr"
        )
        # Each row's shares add up to 1, so row r's lie between r and r + 1 of the running total.
        points = np.arange(requests.size) + rng.random(requests.size)
        places = np.searchsorted(np.cumsum(shares.data, dtype=np.float64), points)
        positives = shares.indices[np.clip(places, shares.indptr[:-1], shares.indptr[1:] - 1)]
        drawn = np.union1d(positives, rng.choice(self._known, self._even, replace=False))
        items, real = np.resize(drawn, self._size), np.arange(self._size) < len(drawn)

        wanted = shares[:, items].toarray() * real
        chance = 1 - (1 - wanted) * (1 - self._chance[items])  # Its own draw, or anyone's.
        targets = wanted / chance
        allowed = real & ((requests.reshape(-1, 1) != items) | (wanted > 0))
        offsets = np.where(allowed, -np.log(chance), BARRED)
        return Draw(requests, items, targets / targets.sum(1, keepdims=True), offsets)


class TripleDraws:
    """The paper's loss: a request's positive against the batch's positives and negatives."""

    def __init__(self, triples: negatives.Triples, batch_size: int, seed: tuple[int, ...]) -> None:
        self.tasks = np.unique(triples.task).tolist()
        self.entities = triples.request
        self._parts = [triples.take(np.flatnonzero(triples.task == task)) for task in self.tasks]
        self._orders = _orders([len(part.task) for part in self._parts], batch_size, seed)
        self.steps_per_epoch = max(order.steps_per_epoch for order in self._orders)

    def __call__(self, step: int) -> Draw:
        parts = zip(self._parts, self._orders, strict=True)
        batch = negatives.Triples.joined(
            [part.take(order(step) % len(part.task)) for part, order in parts]
        )
        items = np.concatenate([batch.positive, batch.negative])
        targets = np.eye(len(batch.task), len(items), dtype=np.float32)
        return Draw(
            batch.request.reshape(len(self.tasks), -1), items, targets, 0 * targets, batch.teacher
        )
