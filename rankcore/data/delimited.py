"""CSV and TSV, a block of lines at a time.

Arrow reads a block in which every line is one whole row. It would accept stray quotes and cannot
name a line, so any other block goes through Python's strict reader.
"""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rankcore.data import cells, streams
from rankcore.data.sheets import Batch, Selection, Sheet
from rankcore.errors import UserError
from rankcore.io import files

DELIMITERS = ",\t;|"
MAX_LINES_ABOVE_HEADER = 30
OTHER_QUOTES = (
    'If a " inside a field is written \\", as Spark does, pass --config.data.quotes=backslash; if '
    "quotes are ordinary text, --config.data.quotes=none."
)


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: str  # A value of `data.quotes`.

    def reader(self, lines: Iterable[str]) -> Any:
        if self.quotes == "backslash":  # Any other backslash is text, as in a Windows path.
            escape = re.compile(rf'(\\["\\\r\n{self.delimiter}])|\\')
            lines = (escape.sub(lambda match: match[1] or r"\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_NONE if self.quotes == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quotes == "backslash" else None,
            skipinitialspace=True,
            strict=True,
        )

    def is_plain(self, block: str) -> bool:
        """Whether each quoted field is quoted from its first character to its last, in one line."""
        if self.quotes == "backslash" and "\\" in block:
            return False
        if self.quotes == "none" or '"' not in block:
            return True
        ends = rf"{self.delimiter}\r\n"
        field = rf'(?:"(?:[^"\r\n]|"")*"| *(?:[^ "{ends}][^{ends}]*)?)'
        return bool(cells.matches(pa.array([block]), rf"^(?:{field}[{ends}])*{field}$")[0])

    def can_read(self, blocks: Iterable[str]) -> bool:
        lines = map(streams.split_lines, itertools.dropwhile(self.is_plain, blocks))
        try:
            collections.deque(self.reader(itertools.chain.from_iterable(lines)), maxlen=0)
        except csv.Error:
            return False
        return True


@dataclasses.dataclass(frozen=True)
class File:
    path: files.Path
    encoding: str
    quotes: str | None
    delimiter: str
    header: list[str]
    header_line: int
    needed: int  # The fields that a row must have; those after them may be left off.

    def _blocks(self) -> Iterator[str]:
        """The text below the header, which lies in the first block."""
        blocks = streams.blocks(self.path, self.encoding)
        top = streams.split_lines(next(blocks, ""))
        yield "".join(itertools.islice(top, self.header_line, None))
        yield from blocks

    def _dialect(self) -> Dialect:
        """Spreadsheets quote TSV fields and databases do not, so there the whole file decides."""
        dialect = Dialect(self.delimiter, self.quotes or "doubled")
        if self.quotes or self.delimiter != "\t" or dialect.can_read(self._blocks()):
            return dialect
        escapes = any('\\"' in block for block in self._blocks())
        if escapes and Dialect(self.delimiter, "backslash").can_read(self._blocks()):
            return dialect  # Which fails, and names the setting.
        return Dialect(self.delimiter, "none")

    def _with_arrow(
        self, block: str, first: int, places: Sequence[int], dialect: Dialect
    ) -> Batch | None:
        if not dialect.is_plain(block):
            return None
        content, wanted = block.encode(), [str(at) for at in places]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self.header)))),
                    block_size=len(content) + 1,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=dialect.quotes != "none" and '"'
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=wanted, column_types=dict.fromkeys(wanted, cells.TEXT)
                ),
            )
        except pa.ArrowInvalid:  # A row of another length.
            return None
        columns = {at: table[str(at)].combine_chunks() for at in places}
        skipped_blanks = len(table) != streams.count_lines(block) + (block[-1] not in "\r\n")
        repeats_header = all(
            pc.equal(pc.ascii_ltrim(column, " "), self.header[at]).true_count
            for at, column in columns.items()
        )
        if skipped_blanks or repeats_header:
            return None
        return Batch(columns, first + np.arange(len(table)))

    def _check(self, row: list[str], lines: list[str], number: int) -> None:
        if len(row) < self.needed or "".join(row[len(self.header) :]).strip():
            advice = f" {OTHER_QUOTES}" if '"' in "".join(lines) else ""
            raise UserError(
                f"{self.path}, line {number}: {len(row)} fields, but the header has "
                f"{len(self.header)}. The line is cut short, or text with {self.delimiter!r} in it "
                f"needs quotes.{advice}"
            )
        if len(lines) > 1 and not self.quotes and self._are_rows(lines):
            raise UserError(
                f'{self.path}, line {number}: a " here and one on line {number + len(lines) - 1} '
                "make one field of what look like rows. If quotes are ordinary text, pass "
                "--config.data.quotes=none; if it is one field, --config.data.quotes=doubled."
            )

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether each of a record's lines has a row's fields. In prose a space follows a comma."""
        between = re.compile("\t" if self.delimiter == "\t" else rf"[{self.delimiter}](?! )")
        counts = {len(between.findall(line)) + 1 for line in lines if line.strip()}
        return min(counts) >= len(self.header) > 1

    def _with_python(
        self, block: str, more: Iterator[str], first: int, places: Sequence[int], dialect: Dialect
    ) -> Iterator[tuple[Batch, int]]:
        """Batches and the line after each. A record that runs past the block brings in the next."""
        pending, taken = collections.deque(streams.split_lines(block)), []

        def lines() -> Iterator[str]:
            while pending:
                taken.append(pending.popleft())
                yield taken[-1]
                if not pending:
                    pending.extend(streams.split_lines(next(more, "")))

        reader, number = dialect.reader(lines()), first
        while pending:
            rows, end = {}, number + len(pending)
            while number < end:
                try:
                    row = next(reader)
                except csv.Error as error:
                    raise UserError(
                        f"{self.path}, line {number}: a quoted field does not close properly "
                        f"({error}). The file may be truncated. {OTHER_QUOTES}"
                    ) from None
                if row != self.header and "".join(row).strip():
                    self._check(row, taken, number)
                    rows[number] = row + [""] * (len(self.header) - len(row))
                number += len(taken)
                taken.clear()
            columns = {
                at: pa.array([row[at] for row in rows.values()], cells.TEXT) for at in places
            }
            yield Batch(columns, np.array(list(rows), np.int64)), number

    def batches(self, places: Sequence[int]) -> Iterator[Batch]:
        dialect, blocks, number = self._dialect(), self._blocks(), self.header_line + 1
        for block in blocks:
            if batch := self._with_arrow(block, number, places, dialect):
                number += len(batch.lines)
                yield batch
                continue
            for batch, after in self._with_python(block, blocks, number, places, dialect):
                number = after
                yield batch


def _find_header(top: Iterable[str], selection: Selection) -> tuple[int, str, list[str]]:
    """The line and delimiter that show the most required columns, and then optional ones."""
    readings = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate((line[: cells.MAX_BYTES] for line in top), 1)
        for delimiter in DELIMITERS
    ]

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, int, bool]:
        return *selection.fit(reading[2]), len(reading[2]) > 1

    return max(readings, key=fit, default=(0, ",", []))


def sheet(path: files.Path, selection: Selection, encoding: str, quotes: str | None) -> Sheet:
    csv.field_size_limit(streams.MAX_LINE_CHARACTERS)
    top = streams.split_lines(next(streams.blocks(path, encoding), ""))
    line, delimiter, header = _find_header(itertools.islice(top, MAX_LINES_ABOVE_HEADER), selection)
    needed = max((at + 1 for at, cell in enumerate(header) if selection.fit([cell])[0]), default=0)
    file = File(path, encoding, quotes, delimiter, header, line, needed)
    return Sheet(str(path), header, file.batches, "line")
