"""A request as the ranker takes it, and the earlier events of the user who makes it."""

import functools
from typing import NamedTuple

import numpy as np

from rankcore.data.ragged import Ragged
from uia_jax.data.dataset import Dataset

UNKNOWN = -1


class Past(NamedTuple):
    task: int
    tokens: np.ndarray  # Of the request.
    item: int  # The catalogue row that the user chose.


class Request(NamedTuple):
    task: int
    text: str
    tokens: np.ndarray
    own: int = UNKNOWN  # The catalogue row of an item request.
    user: int = UNKNOWN
    history: tuple[Past, ...] = ()  # Oldest first.

    @property
    def personal(self) -> bool:
        return self.user != UNKNOWN or bool(self.history)


def identity(request: Request | Past) -> tuple[int, bytes]:
    """All that a request's vector depends on."""
    return request.task, request.tokens.tobytes()


class Timeline:
    """Each user's timed events, among those that `usable` flags."""

    def __init__(self, dataset: Dataset, usable: np.ndarray | bool = True) -> None:
        self.dataset = dataset
        self.usable = usable & (dataset.events.user >= 0) & np.isfinite(dataset.events.time)

    @functools.cached_property
    def _by_user(self) -> Ragged:
        events, rows = self.dataset.events, np.flatnonzero(self.usable)
        rows = rows[np.argsort(events.time[rows], kind="stable")]
        return Ragged.grouped(events.user[rows], rows, len(events.users))

    def before(self, user: int, time: float, limit: int) -> np.ndarray:
        """The user's last events strictly before `time`, oldest first."""
        if user == UNKNOWN or np.isnan(time):
            return np.zeros(0, np.int64)
        rows = self._by_user[user]
        return rows[: np.searchsorted(self.dataset.events.time[rows], time)][-limit:]

    def history(self, user: int, time: float, limit: int) -> tuple[Past, ...]:
        events, tokens = self.dataset.events, self.dataset.tokens
        return tuple(
            Past(int(events.task[row]), tokens[events.request[row]], int(events.item[row]))
            for row in self.before(user, time, limit)
        )
