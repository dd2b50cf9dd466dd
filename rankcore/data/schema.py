"""A user's own `items` and `events`, checked and numbered for either model."""

import dataclasses
from collections.abc import Sequence
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.config import DataConfig
from rankcore.data import cells, columns, ids, inference, lines, tables
from rankcore.data.sources import Dropped, Source
from rankcore.data.tables import numbered
from rankcore.data.tasks import PAIR_TASKS, Task
from rankcore.errors import UserError

# By name, and by the number that arrays hold.
TASKS: Final = tuple(task.label for task in PAIR_TASKS)
SPLITS: Final = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)

TABLES = ("items", "events")
OPTIONAL_COLUMNS = ("task", "request", "user_id", "timestamp", "split", "event", "rating", "label")
ORDER_COLUMNS = ("session_id", "quantity", "status", "returned")  # Of events without a task.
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
    # What the source called `item_id`, `text` and a log's attributes. Updates may do the same.
    names: dict[str, str] = dataclasses.field(default_factory=dict)
    charges: list[str] = dataclasses.field(default_factory=list)  # Ids of a log that are no items.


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
    kind: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int8))  # `Kind`s.
    # How much the event counts: above 0, and 1 for a purchase or an event of unknown kind.
    weight: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))

    def __post_init__(self) -> None:
        neutral = ("session", np.int32(-1)), ("kind", np.int8(0)), ("weight", np.float32(1))
        for name, value in neutral:
            if not len(getattr(self, name)):
                object.__setattr__(self, name, np.broadcast_to(value, len(self.item)))


def _renamed(table: tables.Table, first: np.ndarray, rows: np.ndarray) -> UserError:
    """Return the error for renamed items. `rows` hold one other text of each."""
    examples = "; ".join(
        f"{table['item_id'][row].as_py()!r} on {table.unit}s {table.lines[first[row]]} and "
        f"{table.lines[row]}"
        for row in rows[:3]
    )
    return UserError(
        f"{table.name}: {len(rows):,} of its ids have more than one text, such as {examples}. "
        "Give each id one text, or pass --config.data.renamed_items=first or last."
    )


def distinct_items(
    table: tables.Table, dropped: Dropped, renamed: str | None = None, cleans: bool = False
) -> Items:
    """Keep a row for each id. Of one with several texts, `renamed` picks the `first` or `last`."""
    table = dropped.without(table, table.blank("item_id"), "items without an id")
    table = dropped.without(table, table.blank("text"), "items with empty text")
    names, texts, rows = table["item_id"], table["text"], np.arange(len(table))
    first = tables.positions(names, names)
    kept = rows[-1:] - tables.positions(names, names[::-1]) if renamed == "last" else first
    differs = np.asarray(pc.not_equal(texts, texts.take(kept)))
    if differs.any() and not renamed:
        one_each = np.sort(np.unique(first[differs], return_index=True)[1])
        raise _renamed(table, first, rows[differs][one_each])
    table = dropped.without(table, differs, "other texts of renamed items")
    table = dropped.without(table, (kept != rows)[~differs], "duplicate items")
    if not len(table):
        raise UserError(f"{table.name} holds no items.")
    typed = inference.attributes(table.others, table.where, cleans)
    return Items(table["item_id"], table["text"], typed, dict(table.names))


def read_items(source: Source, data: DataConfig, dropped: Dropped) -> Items:
    table = columns.read_items(source, data)
    if data.cleans:
        ids.check_unrounded(table)
        table.columns["text"] = cells.unescaped(table["text"])
        for name in ("item_id", "text"):
            table.columns[name] = cells.blanked(table[name], cells.NO_ITEM)
    return distinct_items(table, dropped, data.renamed_items, data.cleans)


def item_rows(column: pa.Array, items: Items) -> np.ndarray:
    """Return each id's row, or -1. Pandas' 101.0 is the item 101, unless one is called 101.0."""
    rows = tables.positions(column, items.ids)
    floated = (rows < 0) & np.asarray(pc.ends_with(column, ".0"))
    rows[floated] = tables.positions(cells.unfloated(column.filter(floated)), items.ids)
    return rows


def check_known(
    table: tables.Table, items: Items, unknown: np.ndarray, count: int, data: DataConfig
) -> None:
    """Refuse `count` events of which too many name an item that the catalogue lacks."""
    if unknown.sum() > data.max_unknown * count or unknown.sum() == count > 0:
        ids.check_one_item_a_line(table)
        row = int(unknown.argmax())
        raise UserError(
            f"{table.where(row)}: {unknown.sum():,} of {count:,} events name an unknown item, such "
            f"as this one of {table['item_id'][row].as_py()!r}, where the items have ids such as "
            f"{items.ids[0].as_py()!r}. Spell ids alike in both tables, and check "
            "data.columns.item_id and event_item_id. If the other items are meant to be left out, "
            "pass --config.data.max_unknown=1."
        )


def given_splits(table: tables.Table) -> np.ndarray:
    if "split" in table and not table.blank("split").all():
        return table.codes("split", SPLIT_SPELLINGS)
    return np.full(len(table), -1, np.int8)


def _tasks(table: tables.Table) -> np.ndarray:
    if "task" in table and "request" in table:
        return table.codes("task", {task.label: task for task in PAIR_TASKS})
    return np.full(len(table), -1, np.int8)


def read_events(
    source: Source, data: DataConfig, items: Items, required: Sequence[str], dropped: Dropped
) -> Events:
    """Read the positive events that name known items and fill every `required` column."""
    optional = OPTIONAL_COLUMNS + (ORDER_COLUMNS if data.cleans and "task" not in required else ())
    table = lines.read_table(source, data, required, optional, items.names.get("item_id"))
    return events_of(table, data, items, required, dropped)


def _usable(
    table: tables.Table, data: DataConfig, items: Items, required: Sequence[str], dropped: Dropped
) -> lines.Lines:
    if "task" not in required:  # Other kinds of event are fine where the task is not needed.
        kept = {name: column for name, column in table.columns.items() if name != "task"}
        table = dataclasses.replace(table, columns=kept)
    for column in required:
        table = dropped.without(table, table.blank(column), f"events with an empty {column}")
    unknown = item_rows(table["item_id"], items) < 0
    if "request" in table:
        unknown |= (_tasks(table) > Task.SEARCH) & (item_rows(table["request"], items) < 0)
    named = ~table.blank("item_id")
    check_known(table, items, unknown & named, named.sum(), data)
    table = dropped.without(table, unknown, "events with an unknown item")
    usable = lines.Lines(table, data, dropped)
    if data.cleans:
        usable.keep_positives()
    if not usable.keep.any():
        raise UserError(f"{table.name} holds no usable events.")
    return usable


def events_of(
    table: tables.Table,
    data: DataConfig,
    items: Items,
    required: Sequence[str],
    dropped: Dropped,
    needs_times: bool = False,
) -> Events:
    """Number a table's events. Only a `split` column lets some go without the others' times."""
    usable = _usable(table, data, items, required, dropped)
    table, keep = usable.table, usable.keep
    if data.cleans and (needs_times or "split" not in table or table.blank("split").all()):
        usable.keep_dated(_tasks(table))
    table = table if keep.all() else table.filter(keep)

    task, absent = _tasks(table), np.full(len(table), -1, np.int32)
    request = user = absent
    queries = users = tables.strings([])
    if "task" in table:
        asked = pc.if_else(task == Task.SEARCH, table["request"], cells.literal(""))
        query, queries = numbered(cells.spaced(asked) if data.cleans else asked)
        anchor = item_rows(table["request"], items)
        request = np.where(task == Task.SEARCH, len(items.ids) + query, anchor)
    if "user_id" in table:
        user, users = numbered(table["user_id"])
        ids.report_crowds(user, users, dropped)
    arrays = {
        "item": item_rows(table["item_id"], items),
        "task": task,
        "request": request,
        "user": user,
        "time": usable.time[keep],
        "split": given_splits(table),
        "kind": usable.actions.kind[keep],
        "weight": usable.actions.weight[keep],
    }
    rows = np.nan_to_num(np.stack(list(arrays.values()), axis=1), nan=-1)
    first = np.zeros(len(table), bool)
    first[np.unique(rows, axis=0, return_index=True)[1]] = True
    dropped.without(table, ~first, "duplicate events")
    return Events(**{name: a[first] for name, a in arrays.items()}, queries=queries, users=users)
