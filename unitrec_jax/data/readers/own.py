"""Next-item impressions from a user's own `items` and `events`."""

import numpy as np

from rankcore.data import schema, sources
from rankcore.data.ragged import Ragged
from rankcore.data.schema import SPLITS, TRAIN
from rankcore.data.sources import Source
from rankcore.data.splits import by_recency
from rankcore.errors import UserError
from unitrec_jax.config import UnitrecData
from unitrec_jax.data.corpus import Builder, Corpus, Impression

SEED = 0  # The candidates are part of the data, so every run's seed meets the same ones.


def clean(text: str) -> str:
    return " ".join(text.split())


def fingerprint(data: UnitrecData) -> dict[str, str]:
    return sources.open_source(data, schema.TABLES).fingerprint()


def _others(
    rng: np.random.Generator, cumulative: np.ndarray, barred: np.ndarray, count: int
) -> np.ndarray:
    """Up to `count` distinct items that are not `barred`, drawn by popularity."""
    count = min(count, len(cumulative) - len(barred))
    drawn = np.zeros(0, np.int64)
    while len(drawn) < count:
        more = np.searchsorted(cumulative, rng.random(4 * count) * cumulative[-1], side="right")
        drawn = np.array(list(dict.fromkeys([*drawn, *more[~np.isin(more, barred)]])), np.int64)
    return drawn[:count]


def read(data: UnitrecData, source: Source | None = None) -> Corpus:
    source, builder = source or sources.open_source(data, schema.TABLES), Builder()
    items = schema.read_items(source, data, builder.dropped)
    events = schema.read_events(source, data, items, ("user_id", "timestamp"), builder.dropped)
    for name, text in zip(items.ids.to_pylist(), items.texts.to_pylist(), strict=True):
        builder.entry(name, clean(text))

    order = np.lexsort((events.item, events.time))
    timelines = Ragged.grouped(events.user[order], order, len(events.users))
    splits = by_recency(events.user, events.time) if (events.split < 0).all() else events.split
    cumulative = np.cumsum(1 + np.bincount(events.item[splits == TRAIN], minlength=len(items.ids)))

    rng, first = np.random.default_rng(SEED), 0
    for user, rows in zip(events.users.to_pylist(), timelines, strict=True):
        training, barred = rows[splits[rows] == TRAIN], np.unique(events.item[rows])
        for number, row in enumerate(rows):
            # Training never sees held-out events.
            known = training if splits[row] == TRAIN else rows
            end = int(np.searchsorted(events.time[known], events.time[row]))
            earlier = known[max(0, end - data.max_turns) : end]
            if not len(earlier):
                first += 1
                continue
            others = _others(rng, cumulative, barred, data.candidates - 1)
            place = int(rng.integers(len(others) + 1))  # Ties favour early candidates.
            candidates = np.insert(others, place, events.item[row]).tolist()
            impression = Impression(
                f"{user}#{number}", user, events.item[earlier].tolist(), candidates, [place]
            )
            builder.add(SPLITS[splits[row]], impression)
    if first == len(events.item):
        raise UserError(
            "No user has events at two different times, so there is no history to read."
        )
    builder.dropped.note("events with nothing before them (they serve as history only)", first)
    return builder.finish()
