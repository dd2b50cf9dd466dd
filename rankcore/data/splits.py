"""The ways to divide events into train, valid and test. Each returns a split for every event."""

import numpy as np

from rankcore.data.schema import TEST, TRAIN, VALID, Events
from rankcore.data.tables import pair_codes as pair_codes
from rankcore.data.tasks import PAIR_TASKS
from rankcore.errors import UserError

ENDS = (0.8, 0.9)  # Of train and of valid, as shares.


def _by_place(place: np.ndarray) -> np.ndarray:
    return np.digitize(place, [int(end * len(place)) for end in ENDS]).astype(np.int8)


def by_time(times: np.ndarray) -> np.ndarray:
    return _by_place(np.argsort(np.argsort(times, kind="stable")))


def by_moment(times: np.ndarray) -> np.ndarray:
    """Split like `by_time`, but keep events at one time together, in the first one's split."""
    return _by_place(np.searchsorted(np.sort(times), times))


def by_group(groups: np.ndarray, *seed: int) -> np.ndarray:
    """Split at random, with equal values of `groups` kept together."""
    distinct, member = np.unique(groups, return_inverse=True)
    return _by_place(np.random.default_rng(seed).permutation(len(distinct)))[member]


def by_recency(users: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Make a user's last moment `test` and the one before it `valid`, but the first `train`."""
    order = np.lexsort((times, users))
    user, time = users[order], times[order]
    moment = np.cumsum((np.diff(user, prepend=-2) != 0) | (np.diff(time, prepend=np.nan) != 0))
    first = moment[np.searchsorted(user, user)]
    last = moment[np.searchsorted(user, user, "right") - 1]
    split = np.empty(len(order), np.int8)
    split[order] = np.select(
        [moment == first, moment == last, moment == last - 1], [TRAIN, TEST, VALID], TRAIN
    )
    return split


def resolve(events: Events, method: str, otherwise: str = "request") -> str:
    """Check a method, or for `auto` take the first possible of `given`, `time` and `otherwise`."""
    timed = np.isfinite(events.time).all()
    possible = {
        "given": (events.split >= 0).all(),
        "time": timed,
        "recency": timed and (events.user >= 0).all(),
    }
    if method == "auto":
        return next((name for name in ("given", "time") if possible[name]), otherwise)
    if not possible.get(method, True):
        column = {"given": "split", "time": "timestamp"}.get(method, "user_id and a timestamp")
        raise UserError(f"data.split={method} needs a {column} on every event. Try `auto`.")
    return method


def divide(events: Events, source: np.ndarray, method: str, seed: int) -> np.ndarray:
    """Split by `method`. `source` is the ESCI query or the user of each event, or -1."""
    if method == "given":
        return events.split.astype(np.int8)
    if method == "time":
        return by_time(events.time)
    if method == "recency":
        return by_recency(events.user, events.time)
    if method == "query":  # An event without a source goes with its request, in every task.
        return by_group(np.where(source >= 0, source, -1 - events.request), seed)
    groups = events.request if method == "request" else pair_codes(events.request, events.item)
    split = np.zeros(len(groups), np.int8)
    for task in PAIR_TASKS:
        split[events.task == task] = by_group(groups[events.task == task], seed, task)
    return split
