"""The searchable items, with what each signal knows of them.

A catalogue never changes. An update gives another, which shares all that the update left alone.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.data import tables
from rankcore.data.schema import Items
from rankcore.errors import UserError
from rankcore.io import records
from rankcore.retrieval import filters, patches
from rankcore.retrieval.base import Change, Signal
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.filters import Attribute, Attributes
from rankcore.retrieval.memo import Memo
from rankcore.retrieval.requests import NO_ROWS, UNKNOWN
from rankcore.retrieval.updates import Edit, Update


@dataclasses.dataclass(frozen=True, eq=False)
class _Rows(Mapping[str, int]):
    stored: dict[str, int]
    added: dict[str, int]
    present: np.ndarray

    def ever(self, item: str) -> int | None:
        """Return the item's row, even if it has been removed."""
        return self.stored.get(item, self.added.get(item))

    def __getitem__(self, item: str) -> int:
        row = self.ever(item)
        if row is None or not self.present[row]:
            raise KeyError(item)
        return row

    def __iter__(self) -> Iterator[str]:
        return itertools.compress(itertools.chain(self.stored, self.added), self.present)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.present))


def _among(wanted: pa.Array, texts: pa.Array) -> np.ndarray:
    # Comparing with one text is several times as fast as hashing every text.
    return np.asarray(pc.equal(texts, wanted[0]) if len(wanted) == 1 else pc.is_in(texts, wanted))


def _numbered(ids: pa.Array) -> dict[str, int]:
    return dict(zip(ids.to_pylist(), itertools.count()))


def _by_origin(origin: np.ndarray) -> np.ndarray:
    """Invert `origin`. The result has one entry to spare, so that any later row finds UNKNOWN."""
    rows = np.flatnonzero(origin >= 0)
    by_origin = np.full(origin.max() + 2, UNKNOWN)
    by_origin[origin[rows]] = rows
    return by_origin


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """The items and their signals. After an update, its columns are `patches.Patched` ones."""

    items: Items
    signals: dict[str, Signal]
    origin: np.ndarray  # Each item's row when the model was trained, or -1.
    removed: np.ndarray  # Their rows stay, so that an item that returns has its history.
    added: dict[str, int] = dataclasses.field(default_factory=dict)  # By updates: rows, by id.
    memo: Memo = records.transient(Memo)

    @classmethod
    def of(cls, items: Items, signals: Sequence[Signal]) -> "Catalogue":
        return cls(items, {each.name: each for each in signals}, np.arange(len(items.ids)), NO_ROWS)

    @property
    def dense(self) -> Dense:
        dense = self.signals[Dense.name]
        assert isinstance(dense, Dense)
        return dense

    @functools.cached_property
    def attributes(self) -> Attributes:
        return Attributes.of(self.items.attributes)

    @functools.cached_property
    def present(self) -> np.ndarray:
        """A flag for each row."""
        present = np.ones(len(self.origin), bool)
        present[self.removed] = False
        return present

    @functools.cached_property
    def rows(self) -> _Rows:
        """The rows of the items that are present, by id."""
        return _Rows(self.memo(_numbered, patches.base(self.items.ids)), self.added, self.present)

    def same_text(self, rows: Sequence[int]) -> np.ndarray:
        """Return the rows of all items that have the very text of one of these."""
        texts = self.items.texts
        equal = functools.partial(_among, texts.take(np.array(rows, np.int64)))
        return np.flatnonzero(patches.overlaid(equal(patches.base(texts)), texts, equal))

    def rows_of_trained(self, trained_rows: np.ndarray) -> np.ndarray:
        """Return where the items that training knew are now. Format 1 dropped removed ones."""
        return self.memo(_by_origin, patches.base(self.origin)).take(trained_rows, mode="clip")

    def planned(
        self, upsert: Update, remove: Collection[str], encode: Callable[[list[str]], np.ndarray]
    ) -> Update:
        """Check what a user asks for, and encode the new texts. Removing twice is no mistake."""
        edits = dict(upsert.edits)
        for item, edit in edits.items():
            if edit.text is None and item not in self.rows:
                raise UserError(f"The catalogue has no item {item!r}. To add it, give its text.")
            row = self.rows.ever(item)
            if row is not None and edit.text == self.items.texts[row].as_py():
                edits[item] = edit._replace(text=None)
        for item in remove:
            if item in upsert.edits:
                raise UserError(f"Item {item!r} is both changed and removed. Do one or the other.")
            edits[item] = Edit(present=False)
        if not upsert.edits and sum(item in self.rows for item in edits) == len(self.rows):
            raise UserError("That would remove every item.")
        texts = {item: edit.text for item, edit in edits.items() if edit.text is not None}
        for item, vector in zip(texts, encode(list(texts.values())), strict=True):
            edits[item] = edits[item]._replace(vector=vector)
        return Update(edits, upsert.kinds)

    def _changed_attributes(
        self, edits: Mapping[int, Edit], kinds: Mapping[str, str], added: Collection[int]
    ) -> Attributes:
        brought = {
            name: Attribute.of(pa.nulls(len(self.origin), filters.TYPES[kind]))
            for name, kind in kinds.items()
        }
        values = {name: dict.fromkeys(added) for name in self.attributes | brought}
        for row, edit in edits.items():
            for name, value in edit.attributes.items():
                values[name][row] = value
        return Attributes(
            {name: each.changed(values[name]) for name, each in (self.attributes | brought).items()}
        )

    def changed(self, update: Update) -> "Catalogue":
        new = [item for item in update.edits if self.rows.ever(item) is None]
        added = dict(zip(new, itertools.count(len(self.origin))))
        present = np.concatenate([self.present, np.ones(len(new), bool)])
        rows = _Rows(self.rows.stored, self.added | added if new else self.added, present)
        edits = {row: e for i, e in update.edits.items() if (row := rows.ever(i)) is not None}
        present[list(edits)] = [edit.present for edit in edits.values()]

        new_rows = np.array(list(added.values()), np.int64)
        worded = sorted(row for row, edit in edits.items() if edit.text is not None)
        worded_rows = np.array(worded, np.int64)
        texts = tables.strings([str(edits[row].text) for row in worded])
        items = dataclasses.replace(
            self.items,
            ids=patches.patched(self.items.ids, new_rows, tables.strings(new)),
            texts=patches.patched(self.items.texts, worded_rows, texts),
            attributes=self._changed_attributes(edits, update.kinds, added.values()),
        )
        signals = self.signals
        if worded:
            change = Change(worded_rows, np.array([edits[row].vector for row in worded]), items)
            signals = {name: signal.update(change) for name, signal in signals.items()}
        origin = patches.patched(self.origin, new_rows, np.full(len(new), -1))
        removed = np.flatnonzero(~present)
        return Catalogue(items, signals, origin, removed, rows.added, self.memo)

    def serving(self) -> "Catalogue":
        """Return the catalogue with approximate search, where it has an index for that."""
        dense = self.dense.serving()
        if dense is self.dense:
            return self
        return dataclasses.replace(self, signals=self.signals | {Dense.name: dense})

    def settled(self) -> "Catalogue":
        """Return the catalogue with whole columns, which can be stored."""
        table = pa.table({n: patches.whole(each.values) for n, each in self.attributes.items()})
        ids, texts = patches.whole(self.items.ids), patches.whole(self.items.texts)
        items = dataclasses.replace(self.items, ids=ids, texts=texts, attributes=table)
        signals = {
            name: signal.settled() if isinstance(signal, Dense) else signal
            for name, signal in self.signals.items()
        }
        return Catalogue(items, signals, patches.whole(self.origin), self.removed)
