"""Stores a dataclass of arrays, string columns, tables and JSON values as a folder."""

import dataclasses
import typing
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rankcore.io import files

T = TypeVar("T")
MANIFEST = "manifest.json"


def holds(folder: files.Path) -> bool:
    return files.exists(folder / MANIFEST)


def _save(folder: files.Path, name: str, value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {
            field.name: _save(folder, f"{name}{field.name}.", getattr(value, field.name))
            for field in dataclasses.fields(value)
        }
    if isinstance(value, dict):
        return {key: _save(folder, f"{name}{key}.", each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        files.write_array(folder / f"{name}npy", value)
        return f"{name}npy"
    if isinstance(value, pa.Array | pa.Table):
        with files.writing(folder / f"{name}parquet") as file:
            pq.write_table(
                value if isinstance(value, pa.Table) else pa.table({"value": value}), file
            )
        return f"{name}parquet"
    return value


def save(folder: files.Path, record: Any) -> None:
    """The manifest comes last, so a folder that has one is whole."""
    files.write_json(folder / MANIFEST, _save(folder, "", record))


def decode(folder: files.Path, kind: Any, entry: Any) -> Any:
    """The value of type `kind` that an entry of the folder's manifest stands for."""
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = typing.get_type_hints(kind)
        return kind(**{name: decode(folder, kinds[name], value) for name, value in entry.items()})
    if typing.get_origin(kind) is dict:
        return {key: decode(folder, typing.get_args(kind)[1], each) for key, each in entry.items()}
    if kind is np.ndarray:
        return files.read_array(folder / entry)
    if kind in (pa.Array, pa.Table):
        with files.reading_stored(folder / entry), (folder / entry).open("rb") as file:
            table = pq.ParquetFile(file).read()
            return (table if kind is pa.Table else table["value"]).combine_chunks()
    return entry


def load(folder: files.Path, kind: type[T]) -> T:
    return decode(folder, kind, files.read_json(folder / MANIFEST))
