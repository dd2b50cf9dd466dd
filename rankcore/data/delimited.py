"""CSV and TSV."""

import csv
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rankcore.data import cells, streams
from rankcore.data.sheets import Batch, Selection, Sheet
from rankcore.errors import UserError
from rankcore.io import files

DELIMITERS = ",\t;|"
MAX_LINES_ABOVE_HEADER = 30


def _find_header(top: Sequence[str], selection: Selection) -> tuple[int, str, list[str]]:
    """The line and delimiter that show the most required columns."""
    readings = [
        (skip, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for skip, line in enumerate(top)
        for delimiter in DELIMITERS
    ]

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, bool]:
        return selection.fit(reading[2])[0], len(reading[2]) > 1

    return max(readings, key=fit, default=(0, ",", []))


def sheet(path: files.Path, encoding: str, selection: Selection) -> Sheet:
    csv.field_size_limit(streams.MAX_LINE_CHARACTERS)
    top = list(itertools.islice(streams.lines(path, encoding), MAX_LINES_ABOVE_HEADER))
    skip, delimiter, header = _find_header(top, selection)
    ours = selection.places(str(path), header).ours
    needed = max(max(ours[name]) for name in selection.required) + 1

    def batches(places: Sequence[int], quoted: bool = True) -> Iterator[Batch]:
        reader = csv.reader(
            itertools.islice(streams.lines(path, encoding), skip + 1, None),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        columns: dict[int, list[str]] = {at: [] for at in places}
        numbers, number = [], skip + 2
        try:
            for row in reader:
                if row != header and "".join(row).strip():
                    if len(row) < needed or "".join(row[len(header) :]).strip():
                        raise UserError(
                            f"{path}, line {number}: {len(row)} fields, but the header has "
                            f"{len(header)}. The line is cut short, or text with {delimiter!r} in "
                            "it needs quotes."
                        )
                    for at in places:
                        columns[at].append(row[at] if at < len(row) else "")
                    numbers.append(number)
                number = skip + reader.line_num + 2
        except csv.Error as error:
            if delimiter == "\t" and quoted:  # Spreadsheets quote TSV fields; databases do not.
                yield from batches(places, quoted=False)
                return
            raise UserError(
                f"{path}, line {number}: a quoted field does not close properly ({error}). The "
                'file is truncated, or a " inside the field must be written "".'
            ) from None
        yield Batch({at: cells.from_python(c) for at, c in columns.items()}, np.array(numbers, int))

    return Sheet(str(path), header, batches, "line")
