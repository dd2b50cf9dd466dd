"""Repacks a batch's texts into the slices that a CPU's core encodes, one at a time.

A batch's rows are as wide as the longest text of the data set, and attention pays for that width.
A slice's rows are only as wide as its own texts need. Each core gets a lane of slices, and all
lanes have about as many tokens.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rankcore.text import packing

# Whatever its size, a slice reads every weight and adds to every gradient, which costs as much as
# 50 tokens do. A larger one than this would outgrow a core's cache.
TOKENS = 512
SHARES = (4, 2, 1)  # The quarters of that size which a slice may have. Each is compiled apart.
MAX_LANES = 8  # Each holds a gradient of its own.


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


class _Block(NamedTuple):
    """Some rows of one tower. Each lists its texts, and the last ones may be empty."""

    tower: str
    width: int
    rows: list[list[int]]

    @property
    def tokens(self) -> int:
        return self.width * len(self.rows)


def _blocks(tower: str, lengths: np.ndarray, tokens: int) -> Iterator[_Block]:
    """Pack texts, widest first, in blocks of so many tokens, and the narrowest in quarters."""
    left = np.arange(len(lengths))
    while len(left):
        width = packing.width_for(lengths[left].max())
        rows = [left[row].tolist() for row in packing.assign(lengths[left].tolist(), width)]
        # A row starts with its longest text, and the rows that need this width come first.
        needed = sum(packing.width_for(lengths[row[0]]) == width for row in rows)
        rows = rows[: packing.round_up(needed, max(1, tokens // width))]
        left = np.setdiff1d(left, np.concatenate(rows))
        count = max(1, tokens // width // (1 if len(left) else SHARES[0]))
        rows += [[]] * (-len(rows) % count)
        yield from (
            _Block(tower, width, rows[at : at + count]) for at in range(0, len(rows), count)
        )


def _joined(blocks: Sequence[_Block], tokens: int) -> Iterator[_Block]:
    """Join neighbours of one tower and width, up to so many tokens."""
    for (tower, width), group in itertools.groupby(blocks, lambda each: each[:2]):
        alike = list(group)
        while alike:
            count = next(n for n in SHARES if n <= min(len(alike), tokens // alike[0].tokens or 1))
            yield _Block(tower, width, [row for each in alike[:count] for row in each.rows])
            del alike[:count]


def _dealt(blocks: Sequence[_Block], lanes: int) -> list[list[_Block]]:
    """Give each lane a run of neighbours, so that few lanes hold a gradient of two towers."""
    sizes = np.array([each.tokens for each in blocks])
    owners = (sizes.cumsum() - sizes // 2) * lanes // sizes.sum()
    return [list(itertools.compress(blocks, owners == lane)) for lane in np.unique(owners)]


def _sizes(room: float, cores: int) -> tuple[int, int]:
    """Return the lanes, and the tokens of a slice, given room for so many tokens' activations."""
    lanes = int(min(cores, MAX_LANES, max(1, 2 * room / TOKENS)))
    return lanes, 1 << int(min(room / lanes, TOKENS)).bit_length() - 1


def cut(
    streams: Mapping[str, packing.Packed], chunk_rows: int | None, cores: int
) -> tuple[list[list[Slice]], np.ndarray]:
    """Return each lane's slices, and the place of each text that was asked for among their slots.

    With `chunk_rows`, only the activations of so many of the batch's rows are kept.
    """
    room = (chunk_rows or np.inf) * next(iter(streams.values())).rows.tokens.shape[1]
    count, tokens = _sizes(room, cores)
    unpacked = {tower: _unpacked(packed.rows) for tower, packed in streams.items()}
    blocks = [
        block
        for tower, (texts, _) in unpacked.items()
        for block in _blocks(tower, np.array([len(text.tokens) for text in texts]), tokens)
    ]
    # For each slot of the batch's rows, the slot of the slices that its text has gone to.
    moved = {tower: np.zeros(packed.rows.starts.size, int) for tower, packed in streams.items()}
    lanes: list[list[Slice]] = []
    slots = 0
    for share in _dealt(blocks, count):
        lanes.append([])
        held = 0
        for tower, width, members in _joined(share, tokens):
            texts, before = unpacked[tower]
            rows, placed = packing.fill(texts, members, len(members), width)
            moved[tower][before[list(placed)]] = slots + np.array(list(placed.values()))
            slots, held = slots + rows.starts.size, held + rows.tokens.size
            lanes[-1].append(Slice(tower, rows, held <= room / count))
    return lanes, np.concatenate([moved[tower][each.places] for tower, each in streams.items()])
