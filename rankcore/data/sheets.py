"""What every format is read as: a header, and batches of the columns that are picked from it."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rankcore.data import cells, streams
from rankcore.errors import UserError
from rankcore.io import files

BATCH_ROWS = 2**16
BATCH_BYTES = 2**24


class Batch(NamedTuple):
    columns: Mapping[int, pa.Array]  # By place in the header.
    lines: np.ndarray


class Sheet(NamedTuple):
    name: str
    header: Sequence[str]
    batches: Callable[[Sequence[int]], Iterable[Batch]]
    unit: str


class Places(NamedTuple):
    ours: dict[str, list[int]]  # Several columns are joined.
    others: dict[str, int]

    @property
    def used(self) -> list[int]:
        return sorted({*itertools.chain(*self.ours.values()), *self.others.values()})


def plain(header: str) -> str:
    return re.sub(r"[\s_\-]+", "", header).casefold()


def _spellings(names: Iterable[str]) -> set[str]:
    return {plain(part) for name in names for part in (name, *name.split(","))}


def no_column(name: str, header: Sequence[str], ours: str, theirs: str) -> UserError:
    return UserError(
        f"{name} has no column {theirs!r}; it has {', '.join(map(repr, header)) or 'none'}. "
        f"Rename one or, in your own data, pass --config.data.columns.{ours}=NAME."
    )


@dataclasses.dataclass(frozen=True)
class Selection:
    """The columns to read: from our name of each to its name in the source."""

    required: Mapping[str, str]
    optional: Mapping[str, str]
    others: bool = False

    def fit(self, header: Iterable[str]) -> tuple[int, int]:
        """How many of the required and of the optional columns it names."""
        given = set(map(plain, header))
        required, optional = (_spellings(each.values()) for each in (self.required, self.optional))
        return len(given & required), len(given & optional)

    def places(self, name: str, header: Sequence[str]) -> Places:
        known = collections.defaultdict(list)
        for at, cell in enumerate(header):
            known[plain(cell)].append(at)
        places = {}
        for ours, theirs in {**self.required, **self.optional}.items():
            parts = theirs.split(",") if ours == "text" and plain(theirs) not in known else [theirs]
            for part in parts:
                if (count := len(known.get(plain(part), ()))) > 1:
                    raise UserError(f"{name} has {count} columns called {part!r}. Keep only one.")
                if not count and (ours in self.required or theirs != ours):
                    raise no_column(name, header, ours, part.strip())
            if plain(parts[0]) in known:
                places[ours] = [known[plain(part)][0] for part in parts]
        others = {
            header[found[0]].strip(): found[0]
            for spelling, found in known.items()
            if self.others and spelling and len(found) == 1 and found not in places.values()
        }
        others.pop("__index_level_0__", None)  # A DataFrame's row labels.
        return Places(places, others)


def _numbered(batches: Iterable[pa.RecordBatch], places: Sequence[int]) -> Iterator[Batch]:
    done = 0
    for batch in batches:
        yield Batch(dict(zip(places, batch.columns, strict=True)), done + 1 + np.arange(len(batch)))
        done += len(batch)


def of_arrow(name: str, table: pa.Table) -> Sheet:
    def batches(places: Sequence[int]) -> Iterator[Batch]:
        return _numbered(table.select(places).to_batches(BATCH_ROWS), places)

    return Sheet(name, table.column_names, batches, "row")


def as_arrow(name: str, data: Any) -> pa.Table:
    """A dict of columns, or a pandas, Polars or Arrow table. Mixed columns become text."""
    mistakes = (pa.ArrowException, TypeError, ValueError, OverflowError, AttributeError)

    def column(values: Any) -> pa.Array:
        try:
            return pa.array(values)
        except mistakes:
            return cells.from_python(list(values))

    try:
        return pa.table(data)
    except mistakes as error:
        try:
            if any(getattr(getattr(data, "index", None), "names", ())):
                data = data.reset_index()
            return pa.table({str(key): column(values) for key, values in data.items()})
        except mistakes:
            raise UserError(f"{name} is not a table ({error}).") from None


def as_python(name: str, data: Any) -> Sequence[Any]:
    """The rows of a list of dicts, or of anything that `as_arrow` takes."""
    return data if isinstance(data, list | tuple) else as_arrow(name, data).to_pylist()


def of_parquet(path: files.Path) -> Sheet:
    with streams.opened(path) as file:
        header = pq.ParquetFile(file).schema_arrow.names

    def batches(places: Sequence[int]) -> Iterator[Batch]:
        names = [header[at] for at in places]
        with streams.opened(path) as file:
            parquet = pq.ParquetFile(file)
            # The first row sizes the batches, since a small file may unpack to huge rows.
            first = next(parquet.iter_batches(1, columns=names), None)
            rows = np.clip(BATCH_BYTES // (1 + first.nbytes), 1, BATCH_ROWS) if first else 1
            found = parquet.iter_batches(rows, columns=names)
            yield from _numbered((batch.select(names) for batch in found), places)

    return Sheet(str(path), header, batches, "row")


def of_parts(name: str, parts: Sequence[tuple[Sheet, Mapping[str, str]]]) -> Sheet:
    """One after the other, each with the values that its folders stand for."""
    header = list(dict.fromkeys(cell for part, fixed in parts for cell in (*part.header, *fixed)))

    def batches(places: Sequence[int]) -> Iterator[Batch]:
        done = 0
        for part, fixed in parts:
            own = {at: part.header.index(header[at]) for at in places if header[at] in part.header}
            for columns, lines in part.batches(list(own.values())):
                found = {
                    at: columns[own[at]]
                    if at in own
                    else pa.repeat(fixed.get(header[at]), len(lines))
                    for at in places
                }
                yield Batch(found, done + 1 + np.arange(len(lines)))
                done += len(lines)

    return Sheet(name, header, batches, "row")


def of_records(
    name: str, records: Iterable[tuple[int, Any]], selection: Selection, unit: str
) -> Sheet:
    """Any record may bring a new field, so the header is known only after the last."""
    header: dict[Any, bool] = {}  # Whether the field is one of ours.

    def checked() -> Iterator[tuple[int, Mapping[Any, Any]]]:
        for number, record in records:
            if not isinstance(record, Mapping):
                raise UserError(f"{name}, {unit} {number}: expected one object of named fields.")
            kept = {}
            for key, value in record.items():
                if key not in header:
                    header[key] = any(selection.fit([str(key)]))
                if isinstance(value, str) and len(value) > cells.MAX_BYTES:
                    if header[key]:
                        raise cells.past_limit(f"{name}, {unit} {number}", key)
                elif header[key] and isinstance(value, list | dict):
                    raise UserError(f"{name}, {unit} {number}: {key!r} must be text or a number.")
                elif header[key] or (selection.others and not isinstance(value, bytes)):
                    kept[key] = value
            yield number, kept

    stream, done = checked(), []
    while block := dict(itertools.islice(stream, BATCH_ROWS)):
        columns = {
            at: cells.from_python([record.get(key) for record in block.values()])
            for at, key in enumerate(header)
            if header[key] or selection.others
        }
        done.append(Batch(columns, np.array(list(block))))

    def batches(places: Sequence[int]) -> Iterator[Batch]:
        while done:
            columns, lines = done.pop(0)
            yield Batch({at: columns.get(at, pa.nulls(len(lines))) for at in places}, lines)

    return Sheet(name, list(map(str, header)), batches, unit)
