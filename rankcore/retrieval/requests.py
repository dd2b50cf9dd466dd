"""A request as the signals take it, and the earlier events of the user who makes it."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from rankcore.data.kinds import Kind
from rankcore.data.ragged import Ragged
from rankcore.data.schema import Events, Items

UNKNOWN = -1
NO_ROWS = np.zeros(0, np.int64)
HISTORY = 2000  # The latest lines of a user's that a shop's signals read.


def is_in(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Do as `np.isin` does, but by bisection: many times faster for the rows of one request."""
    if not len(ascending):
        return np.zeros(len(values), bool)
    return ascending.take(ascending.searchsorted(values), mode="clip") == values


def firsts(ascending: np.ndarray) -> np.ndarray:
    """Flag the first of each run of equal rows."""
    flags = np.ones(len(ascending), bool)
    flags[1:] = ascending[1:] != ascending[:-1]
    return flags


def union(lists: Iterable[np.ndarray]) -> np.ndarray:
    """Return the distinct rows, ascending. For so few, `np.unique` takes several times as long."""
    rows = np.sort(np.concatenate(list(lists)))
    return rows[firsts(rows)]


class PastEvent(NamedTuple):
    """One entry of a `History`."""

    item: int
    time: float
    task: int = -1
    request: str = ""
    kind: int = Kind.UNKNOWN
    weight: float = 1


@dataclasses.dataclass(frozen=True)
class History:
    """A user's events, oldest first."""

    items: np.ndarray  # The catalogue rows that they chose.
    times: np.ndarray
    tasks: np.ndarray  # -1 for a line of a log.
    requests: np.ndarray  # The text of each event's request.
    kinds: np.ndarray  # Each a `Kind`.
    weights: np.ndarray  # What each event counts.

    @classmethod
    def of(cls, events: Sequence[tuple[Any, ...]]) -> Self:
        """Make one from `PastEvent`s, or from tuples of their first fields."""
        columns = zip(*(PastEvent(*event) for event in events), strict=True) if events else [()] * 6
        types = np.int64, np.float64, np.int8, object, np.int8, np.float32
        return cls(*(np.array(column, kind) for column, kind in zip(columns, types, strict=True)))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, which: Any) -> "History":
        return History(*(column[which] for column in vars(self).values()))

    def then(self, later: "History") -> "History":
        """Return this history followed by a later one."""
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return History(*map(np.concatenate, pairs))


NO_HISTORY = History.of([])


class Request(NamedTuple):
    """What is asked and by whom, in catalogue rows."""

    task: int
    text: str  # The query, or the item's text.
    items: tuple[int, ...] = ()  # The catalogue rows that an item request names.
    user: int = UNKNOWN
    history: History = NO_HISTORY
    barred: np.ndarray = NO_ROWS  # Rows that must not be returned.
    allowed: np.ndarray | None = None  # A flag for each row; None allows all.
    # The retriever adds these before the signals are asked.
    vector: Any = None
    matches: np.ndarray = NO_ROWS  # Of a shop's search: the ascending rows with all its words.
    verbatim: np.ndarray = NO_ROWS  # Those of them that have the words just as they were typed.

    @property
    def personal(self) -> bool:
        return self.user != UNKNOWN or len(self.history) > 0

    def permits(self, rows: np.ndarray) -> np.ndarray:
        permitted = np.ones(len(rows), bool) if self.allowed is None else self.allowed[rows]
        return permitted & ~is_in(rows, np.sort(self.barred)) if len(self.barred) else permitted


@dataclasses.dataclass(frozen=True)
class Histories:
    """Every user's timed events. The arrays run beside `items.values`."""

    users: pa.Array
    items: Ragged
    times: np.ndarray
    tasks: np.ndarray
    requests: np.ndarray  # Rows of `texts`.
    texts: pa.Array
    # These two are empty where all events are of unknown kind.
    kinds: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int8))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def of(cls, items: Items, events: Events, usable: np.ndarray | bool = True) -> Self:
        """Collect the events that `usable` flags."""
        rows = np.flatnonzero(usable & timed(events))
        rows = rows[np.lexsort((events.time[rows], events.user[rows]))]
        lengths = np.bincount(events.user[rows], minlength=len(events.users))
        asked, requests = np.unique(events.request[rows], return_inverse=True)
        entities = pa.concat_arrays([items.texts, events.queries])
        texts = entities.take(pa.array(asked, mask=asked < 0))
        chosen = Ragged.from_lengths(events.item[rows], lengths)
        columns = events.time[rows], events.task[rows], requests.astype(np.int32)
        typed = rows if events.kind.any() or (events.weight != 1).any() else NO_ROWS
        kinds = events.kind[typed], events.weight[typed]
        return cls(events.users, chosen, *columns, texts.fill_null(""), *kinds)

    @functools.cached_property
    def user_rows(self) -> dict[str, int]:
        return {user: row for row, user in enumerate(self.users.to_pylist())}

    @functools.cached_property
    def _texts(self) -> np.ndarray:
        return self.texts.to_numpy(zero_copy_only=False)

    def before(self, user: int, time: float, limit: int) -> History:
        """Return the user's last `limit` events strictly before `time`."""
        if user == UNKNOWN or np.isnan(time):
            return NO_HISTORY
        first, end = self.items.offsets[user : user + 2]
        end = first + np.searchsorted(self.times[first:end], time)
        span = slice(max(first, end - limit), end)
        texts = self._texts[self.requests[span]]
        if len(self.kinds):
            kinds, weights = self.kinds[span], self.weights[span]
        else:
            kinds, weights = np.zeros(len(texts), np.int8), np.ones(len(texts), np.float32)
        columns = self.items.values[span], self.times[span], self.tasks[span]
        return History(*columns, texts, kinds, weights)


def timed(events: Events) -> np.ndarray:
    """Flags the events that can be part of a history."""
    return (events.user >= 0) & np.isfinite(events.time)
