"""Reads the histories that requests bring, as training read those of the log.

Axes: B histories, L their lines, N items, D width.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from rankcore.data import sequences
from rankcore.data.kinds import Kind
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.nn.sequence import transformer
from rankcore.retrieval.requests import History
from rankcore.runtime.devices import Params
from uia_jax.joint import network
from uia_jax.joint.moments import Moments, PastItems
from uia_jax.joint.settings import JointSettings


def means(vectors: np.ndarray, places: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the mean of the vectors at each run of so many places, and zeros for a run of none."""
    shares = (1 / np.maximum(lengths, 1)).astype(np.float32).repeat(lengths)
    runs = shares, places, np.append(0, np.cumsum(lengths))
    return scipy.sparse.csr_array(runs, (len(lengths), len(vectors))) @ vectors


def _latest(moments: Moments, turns: int) -> Ragged:
    """Return the moments that are read of each history. Its start is -1, unless too long ago."""
    ends, counts = moments.offsets[1:], np.diff(moments.offsets)
    lengths = np.minimum(counts + 1, turns)
    read = sequences.ranges(ends - lengths, lengths)
    read[read < np.repeat(ends - counts, lengths)] = -1
    return Ragged.from_lengths(read, lengths)


class Reader(NamedTuple):
    """The parts of a trained network that a history goes through."""

    settings: JointSettings
    params: Params
    on_devices: Params  # The transformer's, which are the only ones that NumPy does not apply.
    vectors: np.ndarray  # Of the items. Each begins with the item's embedding.
    queries: Mapping[str, int]  # The rows of `past_queries`.
    past_queries: np.ndarray
    usual_gap: float

    def _embedded(
        self, items_L: np.ndarray, kinds_L: np.ndarray, queries_L: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Embed each distinct line once, since many users share it. Also return each's place."""
        bounds, width = (len(self.vectors), len(Kind), len(self.queries) + 1), self.settings.width
        codes_L = np.ravel_multi_index((items_L, kinds_L, queries_L + 1), bounds)
        codes, places_L = np.unique(codes_L, return_inverse=True)
        item, kind, query = np.unravel_index(codes, bounds)
        queries = np.zeros((len(codes), width), np.float32)
        queries[query > 0] = self.past_queries[query[query > 0] - 1]
        return network.lines(self.params, self.vectors[item][:, :width], kind, queries), places_L

    def __call__(self, histories: Sequence[History]) -> tuple[np.ndarray, PastItems]:
        """Return the state after each history, [B, D], and the habits that the histories show."""
        item, time, task, text, kind = (
            np.concatenate([getattr(each, name) for each in histories])
            for name in ("items", "times", "tasks", "requests", "kinds")
        )
        owned = Ragged.from_lengths(np.arange(len(item)), list(map(len, histories)))
        moments, turns = Moments.of(owned, item, time, len(self.vectors)), self.settings.turns
        read = _latest(moments, turns)
        real, sizes = read.values >= 0, np.zeros(len(read.values), int)
        taken = sequences.take(moments.lines, read.values[real])
        line, sizes[real] = taken.values, taken.lengths

        query, searched = np.full(len(line), -1), task[line] == Task.SEARCH
        query[searched] = [self.queries.get(each, -1) for each in text[line[searched]]]
        averaged = means(*self._embedded(item[line], kind[line], query), sizes)
        inputs = network.inputs(self.params, averaged, moments.classes(read.values, self.usual_gap))
        shape = transformer.Shape.of(self.settings)
        states = transformer.last_states(shape, self.on_devices, inputs, read.lengths)
        counts = np.minimum(np.diff(moments.offsets), turns)
        return states, moments.habits(moments.offsets[1:], counts)
