"""Repacks a batch's texts into the slices that a CPU's core encodes, one at a time.

A batch's rows are as wide as the longest text of the data set, and attention pays for that width.
A slice's rows are only as wide as its own texts need.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rankcore.text import packing

TOKENS = 256  # Keeps a layer's activations in a core's own cache.


@dataclasses.dataclass
class Slice:
    """A few rows of one tower."""

    tower: str
    rows: packing.Rows
    kept: bool  # Whether there is room for its activations. If not, it is encoded twice.
    pullback: Any = None  # Holds them.


def _unpacked(rows: packing.Rows) -> tuple[list[packing.Text], np.ndarray]:
    """Return the texts of packed rows, and the place of each among the rows' slots."""
    real = rows.segments >= 0
    slots = np.arange(len(real))[:, None] * rows.starts.shape[1] + rows.segments
    places, starts = np.unique(slots[real], return_index=True)
    tokens, types = (np.split(each[real], starts[1:]) for each in (rows.tokens, rows.types))
    return list(map(packing.Text, tokens, types, rows.keys[real][starts])), places


def _filled(
    texts: Sequence[packing.Text], tokens: int
) -> Iterator[tuple[packing.Rows, dict[int, int]]]:
    """Yield slices of about so many tokens, widest first, with the places of their texts."""
    lengths = np.array([len(text.tokens) for text in texts])
    left = np.arange(len(texts))
    while len(left):
        width = packing.width_for(lengths[left].max())
        rows = [left[row] for row in packing.assign(lengths[left].tolist(), width)]
        # A row starts with its longest text, and the rows that need this width come first.
        needed = sum(packing.width_for(lengths[row[0]]) == width for row in rows)
        count = max(1, tokens // width)
        for start in range(0, needed, count):
            members = [row.tolist() for row in rows[start : start + count]]
            yield packing.fill(texts, members, count, width)
        left = np.setdiff1d(left, np.concatenate(rows[: packing.round_up(needed, count)]))


def cut(
    streams: Mapping[str, packing.Packed], chunk_rows: int | None
) -> tuple[list[Slice], np.ndarray]:
    """Return the towers' slices, and the place of each text that was asked for among their slots.

    With `chunk_rows`, only the activations of so many of the batch's rows are kept.
    """
    room = (chunk_rows or np.inf) * next(iter(streams.values())).rows.tokens.shape[1]
    slices: list[Slice] = []
    places, slots, tokens = [], 0, 0
    for tower, packed in streams.items():
        texts, before = _unpacked(packed.rows)
        after = np.zeros(packed.rows.starts.size, np.int32)
        for rows, placed in _filled(texts, int(min(room, TOKENS))):
            after[before[list(placed)]] = slots + np.array(list(placed.values()))
            slots, tokens = slots + rows.starts.size, tokens + rows.tokens.size
            slices.append(Slice(tower, rows, tokens <= room))
        places.append(after[packed.places])
    return slices, np.concatenate(places)
