"""Cuts a training batch into pieces of one or two shapes, whose gradients are accumulated."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankcore.runtime import devices
from rankcore.text import packing
from rankcore.train import memory
from unitrec_jax.model import rows, windows
from unitrec_jax.model.bart import BartSpec, Piece
from unitrec_jax.model.framing import Candidate, History

ALIGNMENT, CPU_ALIGNMENT = 16, 4  # A CPU has no tiles to fill.
CPU_CHUNK_TOKENS, ACCELERATOR_CHUNK_TOKENS = 2304, 8192
SCALES = np.arange(1, 6.01, 0.25)  # Row sizes to try, in mean examples.
PIECE_OVERHEAD_TOKENS = 64  # Adding a piece's gradient costs about as much as so many tokens.


class Example(NamedTuple):
    """A history with its candidates, the click first."""

    history: History
    candidates: list[Candidate]

    @property
    def size(self) -> np.ndarray:
        """The counts of its encoder positions, decoder positions and targets."""
        targets = sum(len(candidate.counted) for candidate in self.candidates)
        return np.array([len(self.history.tokens), sum(map(rows.cost, self.candidates)), targets])


def piece(
    packed: Sequence[Sequence[Example]], count: int, capacity: Sequence[int], batch_size: int
) -> Piece:
    """Build the arrays of `count` rows from the examples of each."""
    encoder, decoder, targets = capacity
    choices = len(packed[0][0].candidates)
    weights = np.zeros((count, decoder // packing.TOKENS_PER_SLOT // choices), np.float32)
    for number, row in enumerate(packed):
        weights[number, : len(row)] = 1 / batch_size
    histories = rows.encoder_rows([[e.history for e in row] for row in packed], count, encoder)
    candidates = [[(user, c) for user, e in enumerate(row) for c in e.candidates] for row in packed]
    return Piece(histories, *rows.decoder_rows(candidates, count, decoder, targets), weights)


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of the pieces into which a batch is cut."""

    capacity: tuple[int, ...]  # Of a row, like `Example.size`. It doubles for an example too large.
    rows_per_device: int
    longest_history: int
    reach: int | None = None  # Between a usual turn's ends. None: local layers take whole rows.

    def _capacity(self, level: int) -> np.ndarray:
        capacity = np.array(self.capacity) << level
        capacity[0] = min(capacity[0], packing.round_up(self.longest_history, ALIGNMENT))
        return capacity

    def plan(self, sizes: np.ndarray) -> list[tuple[np.ndarray, int, list[list[int]]]]:
        """Return each piece's capacity, row count and rows of examples, by first fit decreasing."""
        opened: list[tuple[int, np.ndarray, list[int]]] = []
        for example in np.argsort(-(sizes / self.capacity).max(axis=1), kind="stable").tolist():
            row = next((row for row in opened if (sizes[example] <= row[1]).all()), None)
            if row is None:
                level = next(n for n in range(32) if (sizes[example] <= self._capacity(n)).all())
                opened.append(row := (level, self._capacity(level), []))
            np.subtract(row[1], sizes[example], out=row[1])
            row[2].append(example)
        pieces = []
        for level in sorted({row[0] for row in opened}):
            members = [row[2] for row in opened if row[0] == level]
            count = devices.count() * max(1, self.rows_per_device >> 2 * level)
            starts = range(0, len(members), count)
            pieces += [(self._capacity(level), count, members[at : at + count]) for at in starts]
        return pieces

    def _with_windows(self, piece: Piece) -> Piece:
        if not (reach := self.reach):
            return piece
        while reach < piece.histories.local_positions.max():
            reach *= 2
        return piece._replace(windows=windows.around(piece.histories.tokens.shape[1], reach))

    def __call__(self, examples: Sequence[Example]) -> list[Piece]:
        cut = (
            piece(
                [[examples[at] for at in row] for row in members],
                count,
                capacity.tolist(),
                len(examples),
            )
            for capacity, count, members in self.plan(np.array([e.size for e in examples]))
        )
        return list(map(self._with_windows, cut))


def _fitting_tokens(spec: BartSpec, longest_history: int) -> int:
    """Return how many positions of a piece one device has room for."""
    layers = spec.encoder_depth + 4 / 3 * spec.decoder_depth  # Cross-attention adds a third.
    parameters = layers * spec.encoder.flops_per_token / 2 + spec.vocabulary * spec.encoder.width
    encoding = spec.encoder_depth * spec.encoder.activation_bytes(longest_history)
    decoding = spec.decoder_depth * spec.decoder.activation_bytes(longest_history)
    decoding += 12 * spec.vocabulary * spec.perplexity  # The logits and their softmax.
    return int(memory.room(parameters) // max(encoding, decoding))


def fit(
    samples: Sequence[Sequence[Example]],
    spec: BartSpec,
    longest_history: int,
    chunk_tokens: int | None,
) -> Layout:
    """Return the layout that trains on the sample batches with the least computation."""
    widest = _fitting_tokens(spec, longest_history)
    usual = CPU_CHUNK_TOKENS if devices.on_cpu() else ACCELERATOR_CHUNK_TOKENS
    chunk_tokens = chunk_tokens or min(usual, widest)
    batches = [np.array([example.size for example in batch]) for batch in samples]
    mean = np.concatenate(batches).mean(axis=0)
    overhead = spec.flops(PIECE_OVERHEAD_TOKENS, PIECE_OVERHEAD_TOKENS, 0) * devices.count()

    def cost(layout: Layout) -> float:
        plans = (piece for sizes in batches for piece in layout.plan(sizes))
        return sum(
            count * spec.flops(*capacity.tolist()) + overhead for capacity, count, _ in plans
        )

    turns = (example.history.local_positions.max() for batch in samples for example in batch)
    reach = packing.round_up(max(1, *turns), ALIGNMENT) if devices.on_cpu() else None
    alignment = CPU_ALIGNMENT if devices.on_cpu() else ALIGNMENT
    layouts: list[Layout] = []
    for scale in SCALES:
        capacity = tuple(packing.round_up(size, alignment) for size in mean * scale)
        single = Layout(capacity, 1, longest_history, reach)
        needed = max(len(single.plan(sizes)) for sizes in batches)
        if layouts and capacity[0] + capacity[1] > widest:
            break
        most = max(1, chunk_tokens // (capacity[0] + capacity[1]))
        even = math.ceil(needed / math.ceil(needed / most))
        layouts += [
            dataclasses.replace(single, rows_per_device=count) for count in sorted({1, even})
        ]
    return min(layouts, key=cost)
