"""Packs runs of consecutive moments into rows.

Axes: R rows, W moments of a row. A slot is a position among the R x W.
"""

from typing import NamedTuple

import numpy as np

from rankcore.text import packing
from unitrec_jax.data.sequences import ranges

MIN_WIDTH = 32


class Layout(NamedTuple):
    """Each [R, W], and -1 on padding."""

    moments: np.ndarray
    runs: np.ndarray
    left: np.ndarray  # How many moments of its run follow.


def pack(starts: np.ndarray, lengths: np.ndarray, longest: int) -> Layout:
    """Run n has `lengths[n]` moments from `starts[n]` on, at least one and at most `longest`."""
    width = max(MIN_WIDTH, longest)
    rows = packing.assign(lengths.tolist(), width, slots=width)
    runs = np.array([run for row in rows for run in row], np.int64)
    slots = ranges(np.arange(len(rows)) * width, np.array([lengths[row].sum() for row in rows]))
    owner, moments = np.repeat(runs, lengths[runs]), ranges(starts[runs], lengths[runs])
    arrays = np.full((3, len(rows) * width), -1, np.int32)
    arrays[:, slots] = moments, owner, (starts + lengths)[owner] - 1 - moments
    return Layout(*arrays.reshape(3, len(rows), width))
