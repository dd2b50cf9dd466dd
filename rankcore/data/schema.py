"""A user's own `items` and `events`, checked and numbered for either model."""

import dataclasses
from collections.abc import Sequence
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.config import DataConfig
from rankcore.data import cells, tables, timestamps
from rankcore.data.sources import Dropped, Source
from rankcore.errors import UserError

# By name, and by the number that arrays hold.
TASKS: Final = ("search", "similar", "complement")
SPLITS: Final = ("train", "valid", "test")
SEARCH, SIMILAR, COMPLEMENT = range(3)
TRAIN, VALID, TEST = range(3)

TABLES = ("items", "events")
OPTIONAL_COLUMNS = ("task", "request", "user_id", "timestamp", "split")  # Of `events`.
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "validation", "val", "dev"), VALID),
    **dict.fromkeys(("test", "testing"), TEST),
}


@dataclasses.dataclass(frozen=True)
class Items:
    ids: pa.Array
    texts: pa.Array
    # The other columns, a row for each item: float64, bool, text or lists of text.
    attributes: pa.Table = dataclasses.field(default_factory=lambda: pa.table({}))


@dataclasses.dataclass(frozen=True)
class Events:
    """One entry per event in each array. A column that the table lacks is all -1 or NaN."""

    item: np.ndarray
    task: np.ndarray
    request: np.ndarray  # An item's row, or the item count plus a row of `queries`.
    user: np.ndarray
    time: np.ndarray
    split: np.ndarray
    queries: pa.Array
    users: pa.Array
    session: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))

    def __post_init__(self) -> None:
        if not len(self.session):
            object.__setattr__(self, "session", np.broadcast_to(np.int32(-1), len(self.item)))


def distinct_items(table: tables.Table, dropped: Dropped) -> Items:
    table = dropped.without(table, table.blank("item_id"), "items without an id")
    table = dropped.without(table, table.blank("text"), "items with empty text")
    ids, texts = table["item_id"], table["text"]
    first = tables.positions(ids, ids)
    for row in np.flatnonzero(np.asarray(pc.not_equal(texts, texts.take(first))))[:1]:
        raise UserError(
            f"{table.where(row)}: item {ids[row].as_py()!r} has another text on {table.unit} "
            f"{table.lines[first[row]]}. Give each id one text."
        )
    table = dropped.without(table, first != np.arange(len(table)), "duplicate items")
    if not len(table):
        raise UserError(f"{table.name} holds no items.")
    attributes = {name: cells.typed(column) for name, column in table.others.items()}
    return Items(table["item_id"], table["text"], pa.table(attributes))


def read_items(source: Source, data: DataConfig, dropped: Dropped) -> Items:
    columns = {"item_id": data.columns.item_id, "text": data.columns.text}
    return distinct_items(source.read("items", columns, {}, others=True), dropped)


def read_table(
    source: Source, data: DataConfig, required: Sequence[str], optional: Sequence[str]
) -> tables.Table:
    """The `events` table with its `item_id` and these columns, under the user's names for them."""
    names = dataclasses.asdict(data.columns)
    return source.read(
        "events",
        {"item_id": names["event_item_id"] or names["item_id"]} | {n: names[n] for n in required},
        {name: names[name] for name in optional if name not in required},
    )


def numbered(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each value's row among the distinct ones, which keep their order. A blank is -1."""
    encoded = column.dictionary_encode()
    given = np.asarray(pc.not_equal(encoded.dictionary, ""))
    rows = np.where(given, np.cumsum(given) - 1, -1).astype(np.int32)
    return rows[np.asarray(encoded.indices)], encoded.dictionary.filter(given)


def unknown_items(table: tables.Table, items: Items) -> UserError:
    return UserError(
        f"{table.where(0)}: neither this event (item {table['item_id'][0].as_py()!r}) nor any "
        f"other fits the items' ids, such as {items.ids[0].as_py()!r}. Spell ids alike in both."
    )


def given_splits(table: tables.Table) -> np.ndarray:
    if "split" in table and not table.blank("split").all():
        return table.codes("split", SPLIT_SPELLINGS)
    return np.full(len(table), -1, np.int8)


def _tasks(table: tables.Table) -> np.ndarray:
    if "task" in table and "request" in table:
        return table.codes("task", {name: code for code, name in enumerate(TASKS)})
    return np.full(len(table), -1, np.int8)


def read_events(
    source: Source, data: DataConfig, items: Items, required: Sequence[str], dropped: Dropped
) -> Events:
    """The events that name known items and have a value in every `required` column."""
    table = read_table(source, data, required, OPTIONAL_COLUMNS)
    return events_of(table, data, items, required, dropped)


def events_of(
    table: tables.Table, data: DataConfig, items: Items, required: Sequence[str], dropped: Dropped
) -> Events:
    if "task" not in required:  # Other kinds of event are fine where the task is not needed.
        columns = {name: column for name, column in table.columns.items() if name != "task"}
        table = dataclasses.replace(table, columns=columns)
    for column in required:
        table = dropped.without(table, table.blank(column), f"events with an empty {column}")
    unknown = tables.positions(table["item_id"], items.ids) < 0
    if "request" in table:
        unknown |= (_tasks(table) > SEARCH) & (tables.positions(table["request"], items.ids) < 0)
    if len(table) and unknown.all():
        raise unknown_items(table, items)
    table = dropped.without(table, unknown, "events with an unknown item")
    if not len(table):
        raise UserError(f"{table.name} holds no usable events.")

    task, absent = _tasks(table), np.full(len(table), -1, np.int32)
    request = absent
    queries = tables.strings([])
    user = absent
    users = tables.strings([])
    if "task" in table:
        query, queries = numbered(pc.if_else(task == SEARCH, table["request"], cells.literal("")))
        anchor = tables.positions(table["request"], items.ids)
        request = np.where(task == SEARCH, len(items.ids) + query, anchor)
    if "user_id" in table:
        user, users = numbered(table["user_id"])
    time = timestamps.parse(table, data.date_order) if "timestamp" in table else absent * np.nan
    columns = {
        "item": tables.positions(table["item_id"], items.ids),
        "task": task,
        "request": request,
        "user": user,
        "time": time,
        "split": given_splits(table),
    }
    rows = np.nan_to_num(np.stack(list(columns.values()), axis=1), nan=-1)
    keep = np.zeros(len(table), bool)
    keep[np.unique(rows, axis=0, return_index=True)[1]] = True
    dropped.without(table, ~keep, "duplicate events")
    return Events(**{name: c[keep] for name, c in columns.items()}, queries=queries, users=users)
