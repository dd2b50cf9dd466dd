"""Combines the scores that terms give to some rows, at a cost in proportion to those rows."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rankcore.retrieval.base import Proposal, among
from rankcore.retrieval.requests import NO_ROWS, Request, firsts, is_in, union

# In scores per item of the catalogue: from where a table of all items beats sorting the rows, and
# from where adding one term's own table beats scattering its scores.
TABLE_SHARE, OWN_TABLE_SHARE = 1 / 50, 1 / 8


@dataclasses.dataclass(frozen=True)
class Scores:
    """The scores of some rows of a catalogue. All others score 0."""

    rows: np.ndarray  # Distinct.
    values: np.ndarray  # Positive.
    size: int  # Of the catalogue.

    def __len__(self) -> int:
        return len(self.rows)

    def times(self, factor: float) -> "Scores":
        return Scores(self.rows, self.values * factor, self.size)

    def only(self, ascending: np.ndarray) -> "Scores":
        """Return the scores of these rows alone."""
        kept = is_in(self.rows, ascending)
        return Scores(self.rows[kept], self.values[kept], self.size)

    def at(self, wanted: np.ndarray) -> np.ndarray:
        """Return the values of any rows. Its own must be ascending, and it must have some."""
        places = self.rows.searchsorted(wanted)
        return self.values.take(places, mode="clip") * (
            self.rows.take(places, mode="clip") == wanted
        )

    @functools.cached_property
    def table(self) -> np.ndarray:
        table = np.zeros(self.size, np.float32)
        table[self.rows] = self.values
        return table


NO_SCORES = Scores(NO_ROWS, np.zeros(0, np.float32), 0)


def flagged(rows: np.ndarray, size: int) -> np.ndarray:
    flags = np.zeros(size, bool)
    flags[rows] = True
    return flags


def in_all(lists: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Return the ascending rows that all of the lists have, and none if there is no list."""
    rows, *longer = sorted(lists, key=len) or [NO_ROWS]
    for other in longer:
        rows = rows[flagged(other, size)[rows]] if len(rows) else rows
    return union([rows])


def _are_many(parts: Sequence[Scores], size: int) -> bool:
    return sum(map(len, parts)) > TABLE_SHARE * size


def _table(how: np.ufunc, parts: Sequence[Scores], size: int) -> np.ndarray:
    table = np.zeros(size, np.float32)
    for part in parts:
        if len(part) > OWN_TABLE_SHARE * size:
            how(table, part.table, out=table)
        else:
            how.at(table, part.rows, part.values)
    return table


def combined(how: np.ufunc, parts: Sequence[Scores], size: int) -> Scores:
    """Return each row's sum or maximum, by ascending row."""
    if _are_many(parts, size):
        table = _table(how, parts, size)
        rows = (table > 0).nonzero()[0]
        return Scores(rows, table[rows], size)
    rows = np.concatenate([part.rows for part in (NO_SCORES, *parts)])
    values = np.concatenate([part.values for part in (NO_SCORES, *parts)])
    order = rows.argsort(kind="stable")
    first = firsts(rows := rows[order])
    table = np.zeros(np.count_nonzero(first), np.float32)
    how.at(table, first.cumsum() - 1, values[order])
    return Scores(rows[first], table, size)


def best_sums(request: Request, parts: Sequence[Scores], size: int, depth: int) -> Proposal:
    """Propose the rows whose parts have the highest sums."""
    if not _are_many(parts, size):
        total = combined(np.add, parts, size)
        return among(request, total.rows, total.values, depth)
    table = _table(np.add, parts, size)
    # The best of all are no worse than the best of one rare term, which rules out most rows.
    sampled = min((part.rows for part in parts if len(part) >= depth), key=len, default=NO_ROWS)
    sample = table[sampled][request.permits(sampled)]
    floor = np.partition(sample, -depth)[-depth] if len(sample) >= depth else 0
    rows = (table >= floor if floor else table > 0).nonzero()[0]
    best = among(request, rows, table[rows], depth)
    return best._replace(score=lambda wanted: table[wanted] * request.permits(wanted))
