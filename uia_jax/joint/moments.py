"""Groups events into moments: all that one user did at one time, such as an order or a click."""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from rankcore.data import sequences
from rankcore.data.ragged import Ragged
from rankcore.data.schema import Events
from rankcore.data.sequences import Sequences
from rankcore.retrieval.requests import timed
from rankcore.retrieval.visits import flags

GAPS, SIZES = 18, 8  # How many classes of each the network tells apart.
START, FIRST = 0, 1  # The gap classes of no moment at all, and of a user's first.
HABITS = 4
FAST, SLOW = 0.5, 0.9  # How much a moment counts in a habit, against the one after it.


class PastItems(NamedTuple):
    """Pairs of a history and an item that is in it, with the features of that habit."""

    histories: np.ndarray
    items: np.ndarray
    features: np.ndarray  # [pairs, HABITS]

    @property
    def recency(self) -> np.ndarray:
        return self.features[:, 2]


def owners_of(events: Events, rows: np.ndarray) -> np.ndarray:
    """Number whom these events belong to: a user, or else a guest's session, or else nobody."""
    session = events.session[rows].astype(np.int64)
    alone = session.max(initial=0) + 1 + np.arange(len(rows))
    guests = len(events.users) + np.where(session >= 0, session, alone)
    owners = np.where(timed(events)[rows], events.user[rows], guests)
    return np.unique(owners, return_inverse=True)[1]


@dataclasses.dataclass(frozen=True)
class Moments:
    """Moments by owner, oldest first. A line is a position in the arrays that they were made of."""

    lines: Ragged
    offsets: np.ndarray  # Owner u has the moments from offsets[u] to offsets[u + 1].
    times: np.ndarray
    items: scipy.sparse.csr_array  # [moments, items] of ones.

    @classmethod
    def of(cls, owned: Ragged, items: np.ndarray, times: np.ndarray, item_count: int) -> Self:
        """Group each owner's lines by their time."""
        times = np.nan_to_num(times)
        grouped = Sequences.of(owned, times[owned.values])
        lines = grouped.moments
        held = flags(sequences.owners(lines), items[lines.values], (len(lines), item_count))
        return cls(lines, grouped.offsets, times[lines.values[lines.offsets[:-1]]], held)

    def __len__(self) -> int:
        return len(self.lines)

    @functools.cached_property
    def places(self) -> np.ndarray:
        """How many moments of the same owner precede each one."""
        return np.arange(len(self)) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many distinct items each moment has."""
        return np.diff(self.items.indptr)

    @functools.cached_property
    def _gaps(self) -> np.ndarray:
        return np.diff(self.times, prepend=0)

    def usual_gap(self) -> float:
        """Return the median time from one moment of an owner's to the next."""
        gaps = self._gaps[self.places > 0]
        return float(np.median(gaps)) if len(gaps) else 1.0

    def classes(self, moments: np.ndarray, usual_gap: float) -> np.ndarray:
        """Return the class of each moment's gap and of its size. A moment of -1 is the start."""
        found, real = np.full((len(moments), 2), (START, -1), np.int32), moments[moments >= 0]
        ratios = np.where(self.places[real] > 0, self._gaps[real], 1) / usual_gap
        gaps = np.clip(np.round(np.log2(ratios) / 1.5) + GAPS - 5, FIRST + 1, GAPS - 1)
        found[moments >= 0, 0] = np.where(self.places[real] > 0, gaps, FIRST)
        found[moments >= 0, 1] = np.minimum(np.ceil(np.log2(self.sizes[real])), SIZES - 1)
        return found

    def habits(self, ends: np.ndarray, counts: np.ndarray) -> PastItems:
        """Describe the items of the `counts[n]` moments before moment `ends[n]`.

        The features are a one, how often the user had the item, and how much of the latest and of
        all those moments it was in.
        """
        past, offsets = sequences.ranges(ends - counts, counts), np.append(0, np.cumsum(counts))
        ages, shape = np.repeat(ends - 1, counts) - past, (len(ends), len(self))
        times, latest, lasting = (
            scipy.sparse.csr_array((np.maximum(decay**ages, 1e-9), past, offsets), shape)
            @ self.items
            for decay in (1.0, FAST, SLOW)
        )
        rows = np.repeat(np.arange(len(ends)), np.diff(times.indptr))
        shares = lasting.data * (1 - SLOW) / (1 - SLOW ** counts[rows])
        values = np.ones(len(rows)), np.log(times.data), np.sqrt(latest.data), np.sqrt(shares)
        return PastItems(rows, times.indices, np.stack(values, 1, dtype=np.float32))
