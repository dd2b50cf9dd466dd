"""Texts and impressions as arrays: what all four data formats become.

An entry is a turn or a candidate: one message or, in EngageRec, several.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rankcore.data import sequences, tables
from rankcore.data.ragged import Ragged
from rankcore.data.schema import TRAIN
from rankcore.data.sequences import Sequences
from rankcore.data.sources import Dropped
from rankcore.text.tokens import Tokenizer


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int32)


@dataclasses.dataclass(frozen=True)
class Log:
    """Own data's events, user by user and oldest first. It is empty for the other formats."""

    users: pa.Array = dataclasses.field(default_factory=lambda: tables.strings([]))
    items: Ragged = dataclasses.field(default_factory=lambda: Ragged.of([]))
    times: np.ndarray = dataclasses.field(default_factory=_nothing)
    split: np.ndarray = dataclasses.field(default_factory=_nothing)

    @functools.cached_property
    def user(self) -> np.ndarray:
        return sequences.owners(self.items)

    @functools.cached_property
    def moment_starts(self) -> np.ndarray:
        """The place of the first event with each event's user and time."""
        begins = (np.diff(self.user, prepend=-1) != 0) | (np.diff(self.times, prepend=np.nan) != 0)
        return np.flatnonzero(begins)[np.cumsum(begins) - 1]


class Impression(NamedTuple):
    """A history, the candidates that were shown after it, and those that were clicked."""

    name: str
    user: str  # Empty if unknown.
    history: Sequence[int]  # Entries, oldest first.
    candidates: Sequence[int]  # Impressions that share a pool pass the same object.
    positives: Sequence[int]  # Positions in `candidates`.


@dataclasses.dataclass(frozen=True)
class Impressions:
    """One split's impressions as arrays. Those with the same candidates share a pool."""

    names: pa.Array
    users: pa.Array
    histories: Ragged
    pools: Ragged
    pool: np.ndarray
    positives: Ragged
    events: np.ndarray = dataclasses.field(default_factory=_nothing)  # In the log, if there is one.

    @classmethod
    def of(cls, rows: Sequence[Impression]) -> "Impressions":
        pools = {id(row.candidates): row.candidates for row in rows}
        numbers = {pool: number for number, pool in enumerate(pools)}
        return cls(
            tables.strings([row.name for row in rows]),
            tables.strings([row.user for row in rows]),
            Ragged.of([row.history for row in rows]),
            Ragged.of(list(pools.values())),
            np.array([numbers[id(row.candidates)] for row in rows], np.int32),
            Ragged.of([row.positives for row in rows]),
        )

    def __len__(self) -> int:
        return len(self.pool)

    def candidates(self, row: int) -> np.ndarray:
        return self.pools[self.pool[row]]

    def clicked(self, row: int) -> np.ndarray:
        return self.candidates(row)[self.positives[row]]

    @property
    def clicks(self) -> Ragged:
        """The clicked entries of every row."""
        starts = np.repeat(self.pools.offsets[self.pool], self.positives.lengths)
        return Ragged(self.pools.values[starts + self.positives.values], self.positives.offsets)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A data set's texts and the impressions of each split."""

    messages: pa.Array
    entries: Ragged  # The messages of each entry.
    names: pa.Array  # Of the entries.
    tokens: Ragged  # Of the entries: each message, then the end token.
    train: Impressions
    valid: Impressions
    test: Impressions
    unlabelled: Impressions
    dropped: dict[str, int]
    log: Log = dataclasses.field(default_factory=Log)
    attributes: np.ndarray = dataclasses.field(default_factory=_nothing)  # Codes of the entries.
    notes: dict[str, str] = dataclasses.field(default_factory=dict)  # Replace the reader's own.

    def text(self, entry: int) -> str:
        return " / ".join(self.messages.take(self.entries[entry]).to_pylist())

    def past(self, split: Impressions, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return all that the user chose before a held-out impression, and when.

        The impression's own history is the end of that.
        """
        if not len(split.events):
            return split.histories[row], np.arange(len(split.histories[row]))
        log, event = self.log, split.events[row]
        span = slice(log.items.offsets[log.user[event]], log.moment_starts[event])
        return log.items.values[span], log.times[span]

    def training_sequences(self, last_split: int = TRAIN) -> Sequences:
        """Return the events up to that split: the log's, or each history and then its clicks."""
        log, parts = self.log, (self.train, self.valid, self.test)[: last_split + 1]
        if len(log.users):
            kept = log.split <= last_split
            items = Ragged.grouped(log.user[kept], log.items.values[kept], len(log.users))
            return Sequences.of(items, log.times[kept])
        histories = Ragged.joined([part.histories for part in parts])
        both, count = Ragged.joined([histories, *(part.clicks for part in parts)]), len(histories)
        rows, times = sequences.owners(both) % count, np.arange(len(both.values))
        when = Ragged.grouped(rows, times.clip(max=len(histories.values)), count)
        return Sequences.of(Ragged.grouped(rows, both.values, count), when.values)


class Builder:
    """Collects a reader's entries and impressions."""

    def __init__(self) -> None:
        self.dropped = Dropped()
        self.numbers: dict[str, int] = {}
        self._messages: dict[str, int] = {}
        self._entries: list[list[int]] = []
        self._splits: dict[str, list[Impression]] = {
            s: [] for s in ("train", "valid", "test", "unlabelled")
        }

    def entry(self, name: str, *messages: str) -> int:
        """Return the entry's number, adding it if it is new. A name keeps its first text."""
        if name not in self.numbers:
            self.numbers[name] = len(self._entries)
            self._entries.append(
                [self._messages.setdefault(m, len(self._messages)) for m in messages]
            )
        return self.numbers[name]

    def add(self, split: str, impression: Impression) -> None:
        self._splits[split].append(impression)

    def _usable(self, split: str) -> Impressions:
        rows = self._splits[split]
        if split != "unlabelled":
            clicked = [row for row in rows if len(row.positives)]
            self.dropped.note(f"{split} impressions without a click", len(rows) - len(clicked))
            rows = clicked
        if split == "train":
            contrasted = [row for row in rows if len(row.positives) < len(row.candidates)]
            self.dropped.note("train impressions without a negative", len(rows) - len(contrasted))
            rows = contrasted
        return Impressions.of(rows)

    def finish(self) -> Corpus:
        train, valid, test, unlabelled = map(self._usable, self._splits)
        return Corpus(
            tables.strings(list(self._messages)),
            Ragged.of(self._entries),
            tables.strings(list(self.numbers)),
            Ragged.of([]),
            train,
            valid,
            test,
            unlabelled,
            dict(self.dropped),
        )


def tokenized(corpus: Corpus, tokenizer: Tokenizer, limit: int) -> Corpus:
    """Return the corpus with the first `limit` tokens of each entry."""
    messages = tokenizer(corpus.messages, limit)
    entries = [
        np.concatenate([np.append(messages[message], tokenizer.end) for message in entry])[:limit]
        for entry in corpus.entries
    ]
    return dataclasses.replace(corpus, tokens=Ragged.of(entries))
