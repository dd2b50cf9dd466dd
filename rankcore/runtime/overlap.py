"""Does two pieces of work at once: Python's part of one runs beside NumPy's of the other."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rankcore.runtime import devices, machine, rehearsal

Block = TypeVar("Block")
Result = TypeVar("Result")
Other = TypeVar("Other")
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


@functools.cache
def _helper() -> concurrent.futures.Executor:
    os.register_at_fork(after_in_child=_helper.cache_clear)  # A child has none of our threads.
    return concurrent.futures.ThreadPoolExecutor(1, "beside")


def both(native: Callable[[], Result], python: Callable[[], Other]) -> tuple[Result, Other]:
    """Return the results of two short calls. The second runs while the first is outside Python.

    If the helper's thread is busy or slow to wake, the caller takes its work back.
    """
    try:
        pending = _helper().submit(python) if devices.cores() >= THREADS else None
    except RuntimeError:  # The main thread has ended, and pools take no more work.
        pending = None
    result = native()
    return result, python() if pending is None or pending.cancel() else pending.result()
