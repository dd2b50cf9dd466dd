"""Items, queries and split events as arrays: what ESCI and a user's own data both become."""

import dataclasses
import functools

import numpy as np
import pyarrow as pa

from rankcore.data import schema, sources, splits
from rankcore.data.ragged import Ragged
from rankcore.data.schema import TRAIN
from rankcore.data.sources import Dropped, Source
from rankcore.data.splits import pair_codes
from rankcore.text.tokens import Tokenizer
from uia_jax.config import UiaConfig, UiaData
from uia_jax.data import esci


@dataclasses.dataclass(frozen=True)
class Dataset:
    """An entity is a row of `tokens`: the items come first, then the queries."""

    items: schema.Items
    events: schema.Events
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


def open_source(data: UiaData) -> Source:
    return (
        esci.open_source(data)
        if data.format == "esci"
        else sources.open_source(data, schema.TABLES)
    )


def read_items(source: Source, data: UiaData) -> schema.Items:
    if data.format == "esci" and not source.has("items"):
        return esci.read_items(source, data.locale, Dropped())
    return schema.read_items(source, data, Dropped())


def _read(
    source: Source, data: UiaData, dropped: Dropped
) -> tuple[schema.Items, schema.Events, np.ndarray]:
    """The items, the events and each event's source."""
    if data.format == "esci":
        return esci.read(source, data.locale, dropped)
    items = schema.read_items(source, data, dropped)
    events = schema.read_events(source, data, items, ("task", "request"), dropped)
    return items, events, events.user


def untokenized(source: Source, data: UiaData) -> Dataset:
    """Enough to check the settings against the data."""
    dropped = Dropped()
    items, events, origin = _read(source, data, dropped)
    method = splits.resolve(events, data.split)
    split = splits.divide(events, origin, method, data.split_seed)
    events = dataclasses.replace(events, split=split)
    return Dataset(items, events, origin, Ragged.of([]), method, dict(dropped))


def tokenized(dataset: Dataset, tokenizer: Tokenizer, config: UiaConfig) -> Dataset:
    limit = max(config.model.max_tokens, config.model.max_item_tokens)
    return dataclasses.replace(dataset, tokens=tokenizer(dataset.texts, limit))
