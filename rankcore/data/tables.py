"""The one table reader: CSV, TSV, JSON lines or Parquet in, trimmed string columns out."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rankcore.data import streams
from rankcore.errors import UserError, unknown
from rankcore.io import files

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")
DELIMITERS = ",\t;|"
MAX_LINES_ABOVE_HEADER = 30

Wanted = Mapping[str, str]  # Our name of a column -> its name in the source.


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns by our names. A missing value is the empty string."""

    name: str
    columns: dict[str, pa.Array]
    lines: np.ndarray  # Where each row stands in its source.
    unit: str = "line"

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
        return dataclasses.replace(self, columns=columns, lines=self.lines[keep])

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


def _plain(header: str) -> str:
    return re.sub(r"[\s_\-]+", "", header).casefold()


def _match(name: str, header: Sequence[str], required: Wanted, optional: Wanted) -> dict[str, int]:
    """The place in `header` of each wanted column."""
    places = {}
    for ours, theirs in {**required, **optional}.items():
        found = [at for at, cell in enumerate(header) if _plain(cell) == _plain(theirs)]
        if len(found) > 1:
            raise UserError(f"{name} has {len(found)} columns called {theirs!r}. Keep only one.")
        if found:
            places[ours] = found[0]
        elif ours in required or theirs != ours:
            raise UserError(
                f"{name} has no column {theirs!r}; it has "
                f"{', '.join(map(repr, header)) or 'none'}. "
                f"Rename one or, in your own data, pass --config.data.columns.{ours}=NAME."
            )
    return places


def _text(value: Any) -> str:
    """Pandas marks gaps with NaN, and so turns a column of whole ids into floats."""
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _table(name: str, columns: Mapping[str, Any], numbers: Any, unit: str = "line") -> Table:
    texts = {}
    for ours, column in columns.items():
        try:
            if pa.types.is_floating(column.type):
                column = strings([_text(value) for value in column.to_pylist()])
            column = pa.chunked_array([column] if isinstance(column, pa.Array) else column)
            trimmed = pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null(""))
        except pa.ArrowException as error:
            raise UserError(f"{name}: column {ours!r} is not text or numbers ({error}).") from None
        texts[ours] = trimmed.combine_chunks()
    table = Table(name, texts, np.asarray(numbers, np.int64), unit)
    empty = np.all([table.blank(column) for column in texts], axis=0)
    return table.filter(~empty) if empty.any() else table


def _as_arrow(name: str, data: Any) -> pa.Table:
    try:
        return pa.table(data)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(f"{name} is not a table ({error}).") from None


def as_python(name: str, data: Any) -> Sequence[Any]:
    """The rows of anything that `from_memory` takes."""
    return data if isinstance(data, list | tuple) else _as_arrow(name, data).to_pylist()


def from_memory(name: str, data: Any, required: Wanted, optional: Wanted) -> Table:
    """From a list of dicts, a dict of columns, or a pandas, Polars or Arrow table."""
    if isinstance(data, list | tuple):
        return _from_records(name, enumerate(data, 1), required, optional, "row")
    arrow = _as_arrow(name, data)
    places = _match(name, arrow.column_names, required, optional)
    columns = {ours: arrow.column(at) for ours, at in places.items()}
    return _table(name, columns, np.arange(len(arrow)) + 1, "row")


def _from_records(
    name: str, records: Iterable[tuple[int, Any]], required: Wanted, optional: Wanted, unit: str
) -> Table:
    numbered = dict(records)
    for number, record in numbered.items():
        if not isinstance(record, Mapping):
            raise UserError(f"{name}, {unit} {number}: expected one object of named fields.")
    header = list(dict.fromkeys(key for record in numbered.values() for key in record))

    def cell(number: int, key: str) -> str:
        value = numbered[number].get(key)
        if isinstance(value, list | dict):
            raise UserError(f"{name}, {unit} {number}: {key!r} must be text or a number.")
        return _text(value)

    columns = {
        ours: strings([cell(number, header[at]) for number in numbered])
        for ours, at in _match(name, header, required, optional).items()
    }
    return _table(name, columns, list(numbered), unit)


def _from_parquet(path: files.Path, required: Wanted, optional: Wanted) -> Table:
    with streams.opened(path) as file:
        parquet = pq.ParquetFile(file)
        header = parquet.schema_arrow.names
        places = _match(str(path), header, required, optional)
        arrow = parquet.read(list({header[at] for at in places.values()}))
    return from_memory(str(path), arrow, required, optional)


def _find_header(top: Sequence[str], required: Wanted) -> tuple[int, str, list[str]]:
    """The line and delimiter that show the most required columns."""
    wanted = {_plain(name) for name in required.values()}
    readings = [
        (skip, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for skip, line in enumerate(top)
        for delimiter in DELIMITERS
    ]

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, bool]:
        return len(wanted & {_plain(cell) for cell in reading[2]}), len(reading[2]) > 1

    return max(readings, key=fit, default=(0, ",", []))


def _from_delimited(
    path: files.Path, encoding: str, required: Wanted, optional: Wanted, quoted: bool = True
) -> Table:
    csv.field_size_limit(streams.MAX_LINE_CHARACTERS)
    text = streams.lines(path, encoding)
    top = list(itertools.islice(text, MAX_LINES_ABOVE_HEADER))
    skip, delimiter, header = _find_header(top, required)
    places = _match(str(path), header, required, optional)
    needed = max(places[ours] for ours in required) + 1
    reader = csv.reader(
        itertools.chain(top[skip + 1 :], text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    columns: dict[str, list[str]] = {ours: [] for ours in places}
    numbers, number = [], skip + 2
    try:
        for row in reader:
            if row != header and "".join(row).strip():
                if len(row) < needed or "".join(row[len(header) :]).strip():
                    raise UserError(
                        f"{path}, line {number}: {len(row)} fields, but the header has "
                        f"{len(header)}. The line is cut short, or text with {delimiter!r} in it "
                        "needs quotes."
                    )
                for ours, at in places.items():
                    columns[ours].append(row[at] if at < len(row) else "")
                numbers.append(number)
            number = skip + reader.line_num + 2
    except csv.Error as error:
        if delimiter == "\t" and quoted:  # Spreadsheets quote TSV fields; databases do not.
            return _from_delimited(path, encoding, required, optional, quoted=False)
        raise UserError(
            f"{path}, line {number}: a quoted field does not close properly ({error}). The file "
            'is truncated, or a " inside the field must be written "".'
        ) from None
    return _table(str(path), {ours: strings(cells) for ours, cells in columns.items()}, numbers)


def read(path: files.Path, required: Wanted, optional: Wanted, encoding: str = "utf-8") -> Table:
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(".parquet"):
        return _from_parquet(path, required, optional)
    if name.endswith((".jsonl", ".ndjson", ".json")):
        records = streams.json_values(streams.lines(path, encoding), str(path))
        return _from_records(str(path), records, required, optional, "line")
    return _from_delimited(path, encoding, required, optional)
