"""Does two blocks of work at once: Python's part of one runs beside NumPy's of the other."""

import concurrent.futures
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rankcore.runtime import devices, machine, rehearsal

Block = TypeVar("Block")
Result = TypeVar("Result")
THREADS = 2  # More would only queue for Python's lock.


def mapped(work: Callable[[Block], Result], blocks: Sequence[Block]) -> Iterator[Result]:
    """Yield each block's result, in order. An interrupt waits for two blocks, so keep them short.

    The first block goes alone, so that what it loads or compiles is not made twice. Several
    devices get one block at a time, since they must all run their programs in one order, and so
    does a rehearsal, which times its stages.
    """
    is_small = len(blocks) <= THREADS or devices.cores() < THREADS
    if is_small or devices.count() > 1 or rehearsal.current():
        yield from map(work, blocks)
        return
    yield work(blocks[0])
    with machine.halved_blas(), concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        yield from pool.map(work, blocks[1:])
