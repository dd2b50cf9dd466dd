"""Many integer lists in two arrays."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: Any) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def of(cls, lists: Sequence[Any]) -> Self:
        values = np.fromiter(itertools.chain.from_iterable(lists), np.int32)
        return cls.from_lengths(values, [len(row) for row in lists])

    @classmethod
    def grouped(cls, keys: np.ndarray, values: np.ndarray, size: int) -> Self:
        """Make lists of which row k holds the values whose key is k, in their order."""
        order = np.argsort(keys, kind="stable")
        return cls.from_lengths(values[order], np.bincount(keys, minlength=size))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))
