"""The one table reader: CSV, TSV, JSON or Parquet in, trimmed string columns out."""

import dataclasses
import urllib.parse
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
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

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
    found = found or [path for path in [folder / stem] if any(path.glob("part*"))]
    if len(found) > 1:
        raise UserError(f"{folder} holds {' and '.join(p.name for p in found)}. Keep only one.")
    return found[0] if found else None


def parts(folder: files.Path) -> list[files.Path]:
    """The files of a table that Spark or its like wrote as a folder, less markers: _SUCCESS."""
    if (folder / "_delta_log").exists():
        raise UserError(f"{folder} is a Delta table, with outdated files. Export it as Parquet.")
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith(("_", ".")))
    return [part for path in paths for part in (parts(path) if path.is_dir() else [path])]


def _batch(sheet: Sheet, places: sheets.Places, batch: sheets.Batch) -> Table:
    columns = {}
    for ours, found in places.ours.items():
        try:
            is_id = ours.endswith("_id")
            columns[ours] = cells.joined([cells.text(batch.columns[at], is_id) for at in found])
        except pa.ArrowException as error:
            raise UserError(
                f"{sheet.name}: column {ours!r} is not text or numbers ({error})."
            ) from None
        for row in np.flatnonzero(cells.too_long(columns[ours]))[:1]:
            raise cells.past_limit(f"{sheet.name}, {sheet.unit} {batch.lines[row]}", ours)
    rest = {name: cells.attribute(batch.columns[at]) for name, at in places.others.items()}
    others = {name: column for name, column in rest.items() if column is not None}
    table = Table(sheet.name, columns, batch.lines, sheet.unit, others)
    empty = np.all([table.blank(column) for column in columns], axis=0)
    return table.filter(~empty) if empty.any() else table


def _table(sheet: Sheet, selection: Selection) -> Table:
    places = selection.places(sheet.name, sheet.header)
    pieces = [_batch(sheet, places, batch) for batch in sheet.batches(places.used)]
    # Popped, so that only one column at a time is in memory twice.
    columns = {
        ours: pa.concat_arrays([strings([]), *(piece.columns.pop(ours) for piece in pieces)])
        for ours in places.ours
    }
    others = {
        name: cells.stacked([piece.others[name] for piece in pieces])
        for name in places.others
        if pieces and all(name in piece.others for piece in pieces)
    }
    lines = np.concatenate([np.zeros(0, np.int64), *(piece.lines for piece in pieces)])
    return Table(sheet.name, columns, lines, sheet.unit, others, sheet.header)


def from_memory(
    name: str, data: Any, required: Wanted, optional: Wanted, others: bool = False
) -> Table:
    """From a list of dicts, a dict of columns, or a pandas, Polars or Arrow table."""
    selection = Selection(required, optional, others)
    if isinstance(data, list | tuple):
        return _table(sheets.of_records(name, enumerate(data, 1), selection, "row"), selection)
    return _table(sheets.of_arrow(name, sheets.as_arrow(name, data)), selection)


def _sheet(
    path: files.Path, suffix: str, selection: Selection, encoding: str, quotes: str | None
) -> Sheet:
    if suffix == ".parquet":
        return sheets.of_parquet(path)
    if suffix not in (".jsonl", ".ndjson", ".json"):
        return delimited.sheet(path, selection, encoding, quotes)
    if next(streams.blocks(path, encoding, whole_lines=False), "").lstrip().startswith("["):
        entries = streams.json_array(streams.blocks(path, encoding, whole_lines=False), str(path))
        return sheets.of_records(str(path), entries, selection, "row")
    records = streams.json_values(streams.lines(path, encoding), str(path))
    return sheets.of_records(str(path), records, selection, "line")


def _suffix(path: files.Path) -> str:
    suffix = "." + path.name.lower().removesuffix(".gz").rpartition(".")[2]
    return suffix if suffix in SUFFIXES else ""


def _partition(part: files.Path, folder: files.Path) -> dict[str, str]:
    """The columns that a path such as `split=train/part-0.parquet` stands for."""
    pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1])
    return {
        urllib.parse.unquote(key): urllib.parse.unquote(value).replace(NULL_PARTITION, "")
        for key, equals, value in pairs
        if equals
    }


def read(
    path: files.Path,
    required: Wanted,
    optional: Wanted,
    encoding: str = "utf-8",
    others: bool = False,
    quotes: str | None = None,
) -> Table:
    """From a file, or a folder of parts. `others` asks for all other columns too."""
    selection = Selection(required, optional, others)
    if not path.is_dir():
        return _table(_sheet(path, _suffix(path), selection, encoding, quotes), selection)
    opened = [
        (_sheet(p, _suffix(p) or _suffix(path), selection, encoding, quotes), _partition(p, path))
        for p in parts(path)
        if p.stat().length
    ]
    for sheet, fixed in opened:
        Selection(required, {}).places(sheet.name, [*dict.fromkeys([*sheet.header, *fixed])])
    return _table(sheets.of_parts(str(path), opened), selection)
