"""Describes how users come back, and to what.

A stored network finds these features by name, so a name must keep its meaning for good.
Axes: B histories, V their visits, P pairs of a history and an item that it has.
"""

import numpy as np

from rankcore.retrieval.habits import Habits
from rankcore.retrieval.visits import LARGE
from rankjax.shop.signals.backtested.pasts import Clock

SOON = 0.05  # How long after the log's end a next visit comes, as an age.


def of_items(habits: Habits, clock: Clock) -> dict[str, np.ndarray]:
    """Describe how often, how lately and how regularly a user had an item, each [P].

    All of these are 0 for an item that the user never had.
    """
    ages_V, lags_V, (pair, visit) = clock(habits.times_V), habits.lags_V, habits.occasions()
    count = np.bincount(pair)
    first, last = visit[count.cumsum() - count], visit[count.cumsum() - 1]
    gap = (ages_V[first] - ages_V[last]) / np.maximum(count - 1, 1)
    small_V = 1 / (1 + np.bincount(habits.visit_L) / LARGE)

    def share(weights_V: np.ndarray) -> np.ndarray:
        totals_B = np.bincount(habits.visitors_V, weights_V) + 0.5
        return np.bincount(pair, weights_V[visit]) / totals_B[habits.owners_P]

    return {
        "share_of_visits": share(0.97**lags_V),
        "share_of_small_visits": share(0.9**lags_V * small_V),
        "share_of_large_visits": share(0.9**lags_V * (1 - small_V)),
        "share_lately": share(0.5 ** (ages_V / 0.07)),
        "share_usually": share(0.5 ** (ages_V / 0.3)),
        "times_had": count,
        "share_since_first": count / (lags_V[first] + 2),
        "visits_since_last": lags_V[last] + 1,
        "time_since_last": ages_V[last],
        "usual_gap": gap,
        "overdue": (count > 1) * (ages_V[last] + SOON) / (gap + SOON),
    }


def of_users(habits: Habits, clock: Clock) -> dict[str, np.ndarray]:
    """Describe the users, whose histories must not be empty, each [B]."""
    ages_V, sizes_V, lines = clock(habits.times_V), np.bincount(habits.visit_L), habits.lines_B
    first, last = habits.last_visits_B - habits.visits_B + 1, habits.last_visits_B
    again = lines - np.diff(habits.offsets)
    return {
        "user_visits": habits.visits_B,
        "user_age": ages_V[first],
        "user_absence": ages_V[last],
        "user_visit_size": lines / habits.visits_B,
        "user_last_visit_size": sizes_V[last],
        "user_loyalty": (again + 2) / (lines - sizes_V[first] + 6),
    }
