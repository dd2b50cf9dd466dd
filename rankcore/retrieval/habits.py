"""What some users have chosen and when, counted for all of them at once.

Axes: B histories, L their lines, V their visits, P pairs of a history and an item that it has.
"""

from collections.abc import Sequence

import numpy as np

from rankcore.data.splits import pair_codes
from rankcore.retrieval.requests import NO_HISTORY, History


def _begins(*columns: np.ndarray) -> np.ndarray:
    """Flag the first entry, and each at which any of the columns rises."""
    begins = np.zeros(len(columns[0]), bool)
    begins[:1] = True
    for column in columns:
        begins[1:] |= column[1:] > column[:-1]
    return begins


class Habits:
    """The visits of some histories, oldest first, and the items of each history, ascending."""

    def __init__(self, histories: Sequence[History]) -> None:
        items_L, times_L, weights_L = (
            np.concatenate([getattr(each, name) for each in (NO_HISTORY, *histories)])
            for name in ("items", "times", "weights")
        )
        self.lines_B = np.array([len(each.items) for each in histories], int)
        owners_L = np.arange(len(histories)).repeat(self.lines_B)

        begins_L = _begins(owners_L, times_L)
        visit_L = begins_L.cumsum() - 1
        self.times_V, self.visitors_V = times_L[begins_L], owners_L[begins_L]
        self.visits_B = np.bincount(self.visitors_V, minlength=len(histories))
        self.last_visits_B = self.visits_B.cumsum() - 1
        # How many visits of the same history follow.
        self.lags_V = self.last_visits_B[self.visitors_V] - np.arange(len(self.times_V))

        strongest_B = np.full(len(histories), 1e-9, np.float32)
        np.maximum.at(strongest_B, owners_L, weights_L)
        # From here on the lines go by pair, and within a pair by time.
        codes_L = pair_codes(owners_L, items_L)
        order = codes_L.argsort(kind="stable")
        begins_L = _begins(codes_L[order])
        self.pair_L, self.visit_L = begins_L.cumsum() - 1, visit_L[order]
        self._weights_L = (weights_L / strongest_B[owners_L])[order]
        self.owners_P, self.items_P = owners_L[begins_L], items_L[order[begins_L]]
        # History b has the pairs from offsets[b] to offsets[b + 1].
        self.offsets = self.owners_P.searchsorted(np.arange(len(histories) + 1))

    def __len__(self) -> int:
        return len(self.lines_B)

    def shares(self, decay: float) -> np.ndarray:
        """Return the share of a history's visits that had an item, [P].

        Each visit counts `decay` times as much as the one after it.
        """
        weights_V = decay**self.lags_V
        counts_P = np.bincount(self.pair_L, weights_V[self.visit_L] * self._weights_L)
        return counts_P / np.bincount(self.visitors_V, weights_V)[self.owners_P]

    def occasions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair with each visit that had it, once, by pair and then by time."""
        distinct = _begins(self.pair_L, self.visit_L)
        return self.pair_L[distinct], self.visit_L[distinct]

    def span(self, history: int) -> slice:
        """Return where the pairs of one history lie."""
        return slice(self.offsets[history], self.offsets[history + 1])
