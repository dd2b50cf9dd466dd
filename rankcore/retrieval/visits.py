"""Groups events into visits: orders, baskets or sessions."""

import dataclasses
import functools
from typing import Self

import numpy as np
import scipy.sparse

from rankcore.data.schema import Events
from rankcore.data.splits import pair_codes
from rankcore.retrieval.requests import timed

LARGE = 15  # A visit of so many items counts half.
FEW_USERS = 20  # Fewer may well begin at one time by chance.


def recency(times: np.ndarray, half_life: float) -> np.ndarray:
    """Weigh the newest time 1, and halve that for each `half_life` share of later entries."""
    times = np.nan_to_num(times, nan=-np.inf)
    later = len(times) - np.searchsorted(np.sort(times), times, "right")
    return (0.5 ** (later / (half_life * max(len(times), 1)))).astype(np.float32)


def are_positions(beginnings: np.ndarray) -> bool:
    """Tell by users' first times whether timestamps only number each user's own events."""
    alike = np.unique(beginnings, return_counts=True)[1].max(initial=0)
    return bool(FEW_USERS <= len(beginnings) < 2 * alike)


@dataclasses.dataclass(frozen=True)
class Visits:
    """The visits of some events, ordered by user, guests first, and then by time."""

    of_event: np.ndarray  # The visit of each of the events that were given.
    users: np.ndarray
    times: np.ndarray
    item: np.ndarray  # The item of each of those events.
    item_count: int
    weight: np.ndarray  # What each of those events counts, by its kind.

    @classmethod
    def of(cls, events: Events, rows: np.ndarray, item_count: int) -> Self:
        """Group the events by session, or else by user and time. Any other is a visit alone."""
        session, user, time = events.session[rows], events.user[rows], events.time[rows]
        moment = np.unique(time, return_inverse=True)[1]
        alone = np.where(timed(events)[rows], pair_codes(user + 1, moment), np.arange(len(rows)))
        _, first, visit = np.unique(
            np.where(session >= 0, -1 - session.astype(np.int64), alone),
            return_index=True,
            return_inverse=True,
        )
        start = np.full(len(first), np.nan)
        np.fmin.at(start, visit, time)
        order = np.lexsort((first, start, user[first]))
        numbers = np.argsort(order).astype(np.int32)
        of_visits = user[first][order], start[order]
        return cls(numbers[visit], *of_visits, events.item[rows], item_count, events.weight[rows])

    def __len__(self) -> int:
        return len(self.users)

    @functools.cached_property
    def items(self) -> scipy.sparse.csr_array:
        """A [visits, items] matrix, which is 1 where the visit had the log's strongest event."""
        shape = len(self), self.item_count
        if (self.weight == self.weight[:1]).all():
            return flags(self.of_event, self.item, shape)
        pairs, pair = np.unique(pair_codes(self.of_event, self.item), return_inverse=True)
        places = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
        return scipy.sparse.csr_array((strongest(pair, self.weight, len(pairs)), places), shape)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.items.indptr)

    def items_of(self, visit: int) -> np.ndarray:
        return self.items.indices[slice(*self.items.indptr[visit : visit + 2])]

    def by_user(self, weights: np.ndarray) -> scipy.sparse.csr_array:
        """Spread the weights of the visits that are not guests' over a [users, visits] matrix."""
        known = np.flatnonzero(self.users >= 0)
        entries = weights[known], (self.users[known], known)
        return scipy.sparse.csr_array(entries, (self.users.max(initial=0) + 1, len(self)))

    def weights(self, half_life: float) -> np.ndarray:
        """Weigh recent visits more, and a huge one less: it says little about any of its items."""
        return recency(self.times, half_life) / (1 + self.sizes / LARGE).astype(np.float32)

    def lately(self, half_life: float) -> np.ndarray:
        """Weigh visits by recency, unless the latest times only end the longest histories."""
        firsts = self.times[np.diff(self.users, prepend=-1) > 0]
        return self.weights(np.inf if are_positions(firsts) else half_life)


@dataclasses.dataclass(frozen=True)
class Rhythm:
    """How users typically visit, by which events that come without times are dated."""

    size: int  # The items of a visit.
    gap: float  # The time between a user's visits.
    now: float  # The log's end.

    @classmethod
    def of(cls, known: Visits) -> Self:
        gaps = np.diff(known.times)[(np.diff(known.users) == 0) & (known.users[1:] >= 0)]
        gap = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1
        sizes = known.sizes[known.users >= 0]  # Without sessions, a guest's every line is a visit.
        size = np.median(sizes) if len(sizes) else 1
        return cls(int(size), float(gap), np.nan_to_num(known.times).max().item())

    def past(self, count: int) -> np.ndarray:
        """Date a history of `count` events, oldest first, so that the next visit is due."""
        return self.now - self.gap * (np.arange(count)[::-1] // self.size + 0.5)

    def since(self, last: float, count: int) -> np.ndarray:
        """Date `count` events that came just after the time `last` and the log's end."""
        return max(last, self.now) + 0.01 * self.gap * (1 + np.arange(count) // self.size)


def flags(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    """Return a matrix with a one wherever a pair occurs, however often."""
    matrix = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
    matrix.data[:] = 1
    return matrix


def strongest(groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return the highest weight in each of `count` groups, as a share of the highest of all."""
    highest = np.zeros(count, np.float32)
    np.maximum.at(highest, groups, weights)
    return highest / highest.max(initial=1e-9)


def commonest(counts: np.ndarray, limit: int) -> np.ndarray:
    """Return the items with the highest counts above zero, ascending."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(limit, (counts > 0).sum())])
