"""The searchable items, with what each signal knows of them."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence

import numpy as np

from rankcore.data import tables
from rankcore.data.schema import Items
from rankcore.errors import UserError
from rankcore.signals.base import Change, Signal
from rankcore.signals.dense import Dense
from rankcore.signals.requests import NO_ROWS, UNKNOWN


@dataclasses.dataclass(frozen=True)
class Catalogue:
    items: Items
    signals: dict[str, Signal]
    origin: np.ndarray  # Each item's row when the model was trained, or -1.
    removed: np.ndarray  # Their rows stay, so that an item that returns has its history.

    @classmethod
    def of(cls, items: Items, signals: Sequence[Signal]) -> "Catalogue":
        return cls(items, {each.name: each for each in signals}, np.arange(len(items.ids)), NO_ROWS)

    @property
    def towers(self) -> Dense:
        dense = self.signals[Dense.name]
        assert isinstance(dense, Dense)
        return dense

    @functools.cached_property
    def present(self) -> np.ndarray:
        """A flag for each row."""
        return ~np.isin(np.arange(len(self.origin)), self.removed)

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        """Of the items that are present, by id."""
        ids = self.items.ids.to_pylist()
        return {ids[row]: row for row in np.flatnonzero(self.present).tolist()}

    @functools.cached_property
    def _by_origin(self) -> np.ndarray:
        """One longer than it need be, so that any later row finds UNKNOWN."""
        rows = np.flatnonzero(self.present & (self.origin >= 0))
        by_origin = np.full(self.origin.max() + 2, UNKNOWN)
        by_origin[self.origin[rows]] = rows
        return by_origin

    def rows_now(self, trained_rows: np.ndarray) -> np.ndarray:
        """Where the items that training knew are now, or UNKNOWN."""
        return self._by_origin.take(trained_rows, mode="clip")

    def changed(
        self, upsert: Items, remove: Collection[str], encode: Callable[[list[str]], np.ndarray]
    ) -> "Catalogue":
        """Encodes only the texts that are new."""
        for item in remove:
            if item not in self.rows:
                raise UserError(f"Cannot remove {item!r}: the catalogue has no such item.")
        before = dict(zip(self.items.ids.to_pylist(), self.items.texts.to_pylist(), strict=True))
        given = dict(zip(upsert.ids.to_pylist(), upsert.texts.to_pylist(), strict=True))
        if both := given.keys() & set(remove):
            raise UserError(f"Item {min(both)!r} is both changed and removed. Do one or the other.")
        after, present = before | given, (self.rows.keys() | given.keys()) - set(remove)
        if not present:
            raise UserError("That would remove every item.")
        stale = {
            row: text for row, (item, text) in enumerate(after.items()) if before.get(item) != text
        }
        items = Items(tables.strings(list(after)), tables.strings(list(after.values())))
        change = Change(np.array(list(stale), np.int64), encode(list(stale.values())), items)
        return Catalogue(
            items,
            {name: signal.update(change) for name, signal in self.signals.items()},
            np.pad(self.origin, (0, len(after) - len(before)), constant_values=-1),
            np.flatnonzero([item not in present for item in after]),
        )
