"""Scores candidates in memory that does not grow with their number.

Histories are packed into rows and encoded once. Each row's candidates then pass in chunks.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rankcore.runtime import devices
from rankcore.text import packing
from unitrec_jax.model import rows
from unitrec_jax.model.bart import BartSpec, UniTRec
from unitrec_jax.model.framing import Candidate, History
from unitrec_jax.model.queries import Scores

WIDTHS = (128, 256, 384, 512, 768, 1024)
SHARED_WIDTH = 256  # Shorter histories share a row.
CHUNK_WIDTH = 512
TARGET_MULTIPLE = 64


@functools.cache
def program(spec: BartSpec, method: str) -> Any:
    def apply(params: devices.Params, *inputs: Any) -> Any:
        return UniTRec(spec).apply({"params": params}, *inputs, method=method)

    return devices.jit(apply, gather=method == "read")


def _width(length: int) -> int:
    return next((width for width in WIDTHS if width >= length), packing.width_for(length))


def _groups(
    histories: Sequence[History], rows_per_device: int
) -> Iterator[tuple[list[list[int]], int, int]]:
    """The queries of each row of one encoder call, and the call's row count and width."""
    lengths = [len(history.tokens) for history in histories]
    widths = [
        max(SHARED_WIDTH, _width(length)) if len(lengths) > 1 else _width(length)
        for length in lengths
    ]
    for width in sorted(set(widths)):
        members = [query for query, each in enumerate(widths) if each == width]
        packed = [
            [members[at] for at in row]
            for row in packing.assign([lengths[m] for m in members], width)
        ]
        packed.sort(key=len)  # Rows of one call should have about as many candidates.
        count = devices.count() * (1 if len(packed) <= devices.count() else rows_per_device)
        for start in range(0, len(packed), count):
            yield packed[start : start + count], count, width


def _chunks(
    users: list[list[int]], candidates: Sequence[Sequence[Candidate]]
) -> Iterator[list[list[tuple[int, int, int]]]]:
    """For each decoder call, each row's (user in the row, query, candidate) triples."""
    per_row = []
    for row in users:
        owners = [
            (user, query, at)
            for user, query in enumerate(row)
            for at in range(len(candidates[query]))
        ]
        costs = [rows.cost(candidates[query][at]) for _, query, at in owners]
        width = max(CHUNK_WIDTH, _width(max(costs, default=0)))
        per_row.append([[owners[at] for at in chunk] for chunk in packing.assign(costs, width)])
    for number in range(max(map(len, per_row))):
        yield [chunks[number] if number < len(chunks) else [] for chunks in per_row]


def score(
    spec: BartSpec,
    params: devices.Params,
    histories: Sequence[History],
    candidates: Sequence[Sequence[Candidate]],
    chunk_tokens: int | None = None,
) -> list[Scores]:
    heads = spec.discriminative, spec.perplexity
    scores = [
        Scores(*(np.empty(len(c), np.float32) if on else None for on in heads)) for c in candidates
    ]

    def collect(result: Any, chunk: list[list[tuple[int, int, int]]]) -> None:
        for head, values in enumerate(result):
            if values is not None:
                for owners, row in zip(chunk, np.asarray(values), strict=False):
                    for (_, query, at), value in zip(owners, row, strict=False):
                        scores[query][head][at] = value  # type: ignore[index]

    running = []
    rows_per_device = max(1, devices.inference_tokens(chunk_tokens) // (SHARED_WIDTH + CHUNK_WIDTH))
    for users, count, width in _groups(histories, rows_per_device):
        encoder = devices.shard(
            rows.encoder_rows([[histories[q] for q in row] for row in users], count, width)
        )
        memories = program(spec, "encode")(params, encoder)
        for chunk in _chunks(users, candidates):
            placed = [[(user, candidates[query][at]) for user, query, at in row] for row in chunk]
            tokens = _width(max(sum(rows.cost(c) for _, c in row) for row in placed))
            targets = packing.round_up(
                max(sum(len(c.counted) for _, c in row) for row in placed), TARGET_MULTIPLE
            )
            decoder, readout = devices.shard(rows.decoder_rows(placed, count, tokens, targets))
            states = program(spec, "decode")(params, memories, encoder.users, decoder)
            running.append((program(spec, "read")(params, states, readout), chunk))
            if len(running) > 1:  # The host packs one chunk ahead of the devices.
                collect(*running.pop(0))
    for result in running:
        collect(*result)
    return scores
