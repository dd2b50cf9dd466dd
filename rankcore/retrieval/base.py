"""What a signal is: a named way to propose and score the items of a catalogue.

A signal is a frozen dataclass whose fields are its stored state, and most have a class method
`fit(data: TrainingData)`. An item keeps its catalogue row for good, removed or not, so a signal
that was learnt from events needs no update: it only has to be neutral about rows past those that
it was fitted on.

A signal may have a method `reasons(facts, row)`, which says in a shopper's words why it lifted a
result. One without is explained by `Facts.plain`.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np

from rankcore.config.lexical import Keywords
from rankcore.data.schema import Events, Items
from rankcore.retrieval.requests import NO_ROWS, Histories, Request
from rankcore.retrieval.visits import Visits


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """The items and events that signals are fitted on."""

    items: Items
    vectors: np.ndarray  # Of the items.
    events: Events
    known: np.ndarray  # The events that may be learnt from.
    source: np.ndarray  # Per event, the ESCI query or the user that it came from, or -1.
    embed: Callable[[Sequence[tuple[int, str]]], np.ndarray]  # Requests, each a task and a text.
    keywords: Keywords = dataclasses.field(default_factory=Keywords)

    @functools.cached_property
    def visits(self) -> Visits:
        return Visits.of(self.events, self.known, len(self.items.ids))

    @property
    def histories(self) -> Histories:
        usable = np.zeros(len(self.events.item), bool)
        usable[self.known] = True
        return Histories.of(self.items, self.events, usable)


class Change(NamedTuple):
    """The items of an update that are new or have another text."""

    rows: np.ndarray
    vectors: np.ndarray  # Of those rows.
    items: Items  # The whole catalogue afterwards.


class Proposal(NamedTuple):
    """One signal's answer to one request."""

    rows: np.ndarray  # The best items that the request permits, best first.
    scores: np.ndarray
    score: Callable[[np.ndarray], np.ndarray]  # Of any rows, such as other signals' candidates.
    ceiling: float = np.inf  # No other permitted row scores more.


class Needs(enum.Enum):
    """What a signal is fitted on."""

    TEXT = enum.auto()  # The items alone.
    LOG = enum.auto()  # The events as they happened, with their users and times.
    PAIRS = enum.auto()  # Requests with the items that were chosen for them.


class Signal(Protocol):
    name: ClassVar[str]  # In blends, explanations and stored catalogues.
    title: ClassVar[str]  # In reports.
    needs: ClassVar[Needs]

    def propose(self, requests: Sequence[Request], depth: int) -> Iterable[Proposal]:
        """Return up to `depth` candidates for each request, and the means to score others."""

    def update(self, change: Change) -> Self:
        """Return the signal for a catalogue with new or reworded items."""


def by_name(*kinds: type[Signal]) -> dict[str, type[Signal]]:
    return {kind.name: kind for kind in kinds}


class FromEvents:
    """The base of a signal that has learnt only from events, and so outlasts any update."""

    needs: ClassVar[Needs] = Needs.LOG

    def update(self, change: Change) -> Self:
        return self


def top(rows: np.ndarray, scores: np.ndarray, k: int) -> np.ndarray:
    """Return the positions of the `k` best scores. Of equal ones, the lower row comes first."""
    if len(scores) <= 2 * k:
        return np.lexsort((rows, -scores))[:k]
    near = (scores >= np.partition(scores, -k)[-k]).nonzero()[0]
    return near[np.lexsort((rows[near], -scores[near]))[:k]]


def looked_up(rows: np.ndarray, scores: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the scores of any rows, given those of some ascending ones. All others score 0."""
    if not len(rows):
        return np.zeros(len(wanted), np.float32)
    places = rows.searchsorted(wanted)
    return scores.take(places, mode="clip") * (rows.take(places, mode="clip") == wanted)


def among(request: Request, rows: np.ndarray, scores: np.ndarray, depth: int) -> Proposal:
    """Make a proposal from the scores of some ascending `rows`. Every other row scores 0."""
    if not len(rows):
        return SILENCE
    permitted = request.permits(rows)
    rows, scores = rows[permitted], scores[permitted].astype(np.float32, copy=False)
    best = top(rows, scores, depth)
    return Proposal(rows[best], scores[best], functools.partial(looked_up, rows, scores))


SILENCE = Proposal(NO_ROWS, np.zeros(0, np.float32), lambda rows: np.zeros(len(rows), np.float32))
