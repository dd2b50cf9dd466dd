"""Where a job's tables come from: a folder, memory, or TensorFlow Datasets."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from rankcore.config import DataConfig
from rankcore.data import sheets, tables
from rankcore.data.tables import Wanted
from rankcore.errors import UserError
from rankcore.io import files
from rankcore.runtime import progress

DEMO = "builtin:demo"
TFDS_PREFIX = "tfds:"


class Source(Protocol):
    def has(self, table: str) -> bool: ...

    def read(
        self, table: str, required: Wanted, optional: Wanted, others: bool = False
    ) -> tables.Table: ...

    def fingerprint(self) -> dict[str, str]: ...


def _fingerprint(path: files.Path) -> str:
    if not path.is_dir():
        return files.fingerprint({"": path})[""]
    return files.digest(
        files.fingerprint({str(p.relative_to(path)): p for p in tables.parts(path)})
    )


@dataclasses.dataclass(frozen=True)
class Folder:
    path: files.Path
    stems: Sequence[str]
    encoding: str = "utf-8"
    quotes: str | None = None

    def _file(self, table: str) -> files.Path:
        if path := tables.find(self.path, table):
            return path
        raise UserError(
            f"{self.path} has no {table}.parquet, .csv, .tsv or .jsonl. --config.data.path must be "
            f"the folder of {' and '.join(self.stems)}."
        )

    def has(self, table: str) -> bool:
        return tables.find(self.path, table) is not None

    def read(
        self, table: str, required: Wanted, optional: Wanted, others: bool = False
    ) -> tables.Table:
        return tables.read(
            self._file(table), required, optional, self.encoding, others, self.quotes
        )

    def fingerprint(self) -> dict[str, str]:
        return {stem: _fingerprint(self._file(stem)) for stem in self.stems if self.has(stem)}


class OneFile(Folder):
    """A file of any name, as the only table."""

    def _file(self, table: str) -> files.Path:
        return self.path

    def has(self, table: str) -> bool:
        return table in self.stems


@dataclasses.dataclass(frozen=True)
class Memory:
    data: Mapping[str, Any]

    def has(self, table: str) -> bool:
        return table in self.data

    def read(
        self, table: str, required: Wanted, optional: Wanted, others: bool = False
    ) -> tables.Table:
        return tables.from_memory(table, self.data[table], required, optional, others)

    def fingerprint(self) -> dict[str, str]:
        return {
            name: hashlib.sha256(repr(sheets.as_python(name, table)).encode()).hexdigest()
            for name, table in self.data.items()
        }


def open_source(data: DataConfig, stems: Sequence[str]) -> Source:
    if not data.path:
        raise UserError(f"Pass --config.data.path=FOLDER, the folder of {' and '.join(stems)}.")
    if data.path.startswith(TFDS_PREFIX):
        from rankcore.data import tfds

        return tfds.Prepared(data.path.removeprefix(TFDS_PREFIX), stems)
    if data.path == DEMO:
        return Folder(files.Path(__file__).parent / "demo_shop", stems)
    return Folder(files.resolve(data.path), stems, data.encoding, data.quotes)


class Dropped(dict[str, int]):
    """How many rows were left out, by reason."""

    def note(self, reason: str, count: int, first: str = "") -> None:
        if count:
            self[reason] = self.get(reason, 0) + int(count)
            progress.say(f"Left out {count:,} {reason}" + (f" (first: {first})." if first else "."))

    def kept(self, reason: str, count: int, example: str = "") -> None:
        """Rows that stay, but that their owner should know of."""
        if count:
            self[f"{reason} (kept)"] = int(count)
            progress.say(f"Kept {count:,} {reason}" + (f" ({example})." if example else "."))

    def without(self, table: tables.Table, bad: np.ndarray, reason: str) -> tables.Table:
        if not bad.any():
            return table
        self.note(reason, int(bad.sum()), table.where(int(bad.argmax())))
        return table.filter(~bad)
