"""The one table reader: CSV, TSV, JSON lines or Parquet in, trimmed string columns out."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.data import cells, delimited, sheets, streams
from rankcore.data.sheets import Selection, Sheet
from rankcore.errors import UserError, unknown
from rankcore.io import files

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")

Wanted = Mapping[str, str]  # Our name of a column -> its name in the source.


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns by our names. A missing value is the empty string."""

    name: str
    columns: dict[str, pa.Array]
    lines: np.ndarray  # Where each row stands in its source.
    unit: str = "line"
    others: dict[str, pa.Array] = dataclasses.field(default_factory=dict)  # By their own names.
    header: Sequence[str] = ()  # Of the source.

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __getitem__(self, column: str) -> pa.Array:
        return self.columns[column]

    def where(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def filter(self, keep: np.ndarray) -> "Table":
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        others = {name: column.filter(keep) for name, column in self.others.items()}
        return dataclasses.replace(self, columns=columns, lines=self.lines[keep], others=others)

    def with_columns(self, **columns: pa.Array) -> "Table":
        return dataclasses.replace(self, columns=self.columns | columns)

    def blank(self, column: str) -> np.ndarray:
        return np.asarray(pc.equal(self[column], ""))

    def codes(self, column: str, spellings: Mapping[str, int]) -> np.ndarray:
        """The number of each value, in any letter case."""
        found = positions(pc.utf8_lower(self[column]), strings(spellings))
        for row in np.flatnonzero(found < 0)[:1]:
            raise unknown(column, self[column][row].as_py(), spellings, self.where(row))
        return np.array(list(spellings.values()), np.int8)[found]


def strings(values: Iterable[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def positions(values: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each value first stands in `among`, or -1."""
    return np.array(pc.index_in(values, among).fill_null(-1))


def find(folder: files.Path, stem: str) -> files.Path | None:
    """The table called `stem` in any supported format and letter case."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Point --config.data.path at the data's folder.")
    names = {stem + suffix + packing for suffix in SUFFIXES for packing in ("", ".gz")}
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise UserError(f"{folder} holds {' and '.join(p.name for p in found)}. Keep only one.")
    return found[0] if found else None


def _batch(sheet: Sheet, places: sheets.Places, batch: sheets.Batch) -> Table:
    columns = {}
    for ours, parts in places.ours.items():
        try:
            columns[ours] = cells.joined([cells.text(batch.columns[at]) for at in parts])
        except pa.ArrowException as error:
            raise UserError(
                f"{sheet.name}: column {ours!r} is not text or numbers ({error})."
            ) from None
        for row in np.flatnonzero(cells.too_long(columns[ours]))[:1]:
            raise sheets.too_long(f"{sheet.name}, {sheet.unit} {batch.lines[row]}", ours)
    found = {name: cells.attribute(batch.columns[at]) for name, at in places.others.items()}
    others = {name: column for name, column in found.items() if column is not None}
    table = Table(sheet.name, columns, batch.lines, sheet.unit, others)
    empty = np.all([table.blank(column) for column in columns], axis=0)
    return table.filter(~empty) if empty.any() else table


def _table(sheet: Sheet, selection: Selection) -> Table:
    places = selection.places(sheet.name, sheet.header)
    parts = [_batch(sheet, places, batch) for batch in sheet.batches(places.used)]
    # Popped, so that only one column at a time is in memory twice.
    columns = {
        ours: pa.concat_arrays([strings([]), *(part.columns.pop(ours) for part in parts)])
        for ours in places.ours
    }
    others = {
        name: cells.stacked([part.others[name] for part in parts])
        for name in places.others
        if parts and all(name in part.others for part in parts)
    }
    lines = np.concatenate([np.zeros(0, np.int64), *(part.lines for part in parts)])
    return Table(sheet.name, columns, lines, sheet.unit, others, sheet.header)


def from_memory(
    name: str, data: Any, required: Wanted, optional: Wanted, others: bool = False
) -> Table:
    """From a list of dicts, a dict of columns, or a pandas, Polars or Arrow table."""
    selection = Selection(required, optional, others)
    if isinstance(data, list | tuple):
        return _table(sheets.of_records(name, enumerate(data, 1), selection, "row"), selection)
    return _table(sheets.of_arrow(name, sheets.as_arrow(name, data)), selection)


def read(
    path: files.Path,
    required: Wanted,
    optional: Wanted,
    encoding: str = "utf-8",
    others: bool = False,
) -> Table:
    """`others` asks for the columns that are neither required nor optional, too."""
    selection = Selection(required, optional, others)
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".parquet"):
        sheet = sheets.of_parquet(path)
    elif name.endswith((".jsonl", ".ndjson", ".json")):
        records = streams.json_values(streams.lines(path, encoding), str(path))
        sheet = sheets.of_records(str(path), records, selection, "line")
    else:
        sheet = delimited.sheet(path, encoding, selection)
    return _table(sheet, selection)
