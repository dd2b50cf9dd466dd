"""Items, queries and split events as arrays: what ESCI and a user's own data both become."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa

from rankcore import shop, sources
from rankcore.errors import UserError
from rankcore.names import TRAIN
from rankcore.ragged import Ragged
from rankcore.sources import Dropped, Source
from rankcore.tokens import Tokenizer
from uia_jax import esci
from uia_jax.config import UiaConfig, UiaData

SPLIT_ENDS = (0.8, 0.9)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """An entity is a row of `tokens`: the items come first, then the queries."""

    items: shop.Items
    events: shop.Events
    source: np.ndarray  # Per event, the ESCI query or the user that it came from, or -1.
    tokens: Ragged
    split_by: str
    dropped: dict[str, int]

    @property
    def item_count(self) -> int:
        return len(self.items.ids)

    @functools.cached_property
    def texts(self) -> pa.Array:
        return pa.concat_arrays([self.items.texts, self.events.queries])

    def rows(self, split: int, task: int) -> np.ndarray:
        """The events of one split and task."""
        return np.flatnonzero((self.events.split == split) & (self.events.task == task))

    def pairs(self, split: int, task: int) -> tuple[np.ndarray, np.ndarray]:
        """The distinct requests and items, sorted."""
        rows = self.rows(split, task)
        codes = np.unique(pair_codes(self.events.request[rows], self.events.item[rows]))
        return (codes >> 32).astype(np.int32), codes.astype(np.int32)

    @functools.cached_property
    def positives(self) -> list[Ragged]:
        """For each task, every entity's training items."""
        return [Ragged.grouped(*self.pairs(TRAIN, task), len(self.tokens)) for task in range(3)]


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.astype(np.int64) << 32 | second


def _split_groups(groups: np.ndarray, *seed: int) -> np.ndarray:
    """80/10/10 at random, with equal values of `groups` kept together."""
    distinct, member = np.unique(groups, return_inverse=True)
    place = np.random.default_rng(seed).permutation(len(distinct))
    return np.digitize(place, [int(end * len(distinct)) for end in SPLIT_ENDS])[member]


def _split_method(events: shop.Events, method: str) -> str:
    possible = {"given": (events.split >= 0).all(), "time": np.isfinite(events.time).all()}
    if method == "auto":
        return next((name for name in possible if possible[name]), "request")
    if not possible.get(method, True):
        column = "split" if method == "given" else "timestamp"
        raise UserError(f"data.split={method} needs a {column} on every event. Try `auto`.")
    return method


def split_events(events: shop.Events, source: np.ndarray, method: str, seed: int) -> np.ndarray:
    if method == "given":
        return events.split
    if method == "time":
        place = np.argsort(np.argsort(events.time, kind="stable"))
        return np.digitize(place, [int(end * len(place)) for end in SPLIT_ENDS])
    if method == "query":  # An event without a source goes with its request, in every task.
        return _split_groups(np.where(source >= 0, source, -1 - events.request), seed)
    groups = events.request if method == "request" else pair_codes(events.request, events.item)
    split = np.zeros(len(groups), np.int8)
    for task in range(3):
        split[events.task == task] = _split_groups(groups[events.task == task], seed, task)
    return split


def open_source(data: UiaData) -> Source:
    return (
        esci.open_source(data) if data.format == "esci" else sources.open_source(data, shop.TABLES)
    )


def read_items(source: Source, data: UiaData) -> shop.Items:
    if data.format == "esci" and not source.has("items"):
        return esci.read_items(source, data.locale, Dropped())
    return shop.read_items(source, data, Dropped())


def _read(
    source: Source, data: UiaData, dropped: Dropped
) -> tuple[shop.Items, shop.Events, np.ndarray]:
    """The items, the events and each event's source."""
    if data.format == "esci":
        return esci.read(source, data.locale, dropped)
    items = shop.read_items(source, data, dropped)
    events = shop.read_events(source, data, items, ("task", "request"), dropped)
    return items, events, events.user


def untokenized(source: Source, data: UiaData) -> Dataset:
    """Enough to check the settings against the data."""
    dropped = Dropped()
    items, events, origin = _read(source, data, dropped)
    method = _split_method(events, data.split)
    split = split_events(events, origin, method, data.split_seed).astype(np.int8)
    events = dataclasses.replace(events, split=split)
    return Dataset(items, events, origin, Ragged.of([]), method, dict(dropped))


def tokenized(dataset: Dataset, tokenizer: Tokenizer, config: UiaConfig) -> Dataset:
    limit = max(config.model.max_tokens, config.model.max_item_tokens)
    return dataclasses.replace(dataset, tokens=tokenizer(dataset.texts, limit))
