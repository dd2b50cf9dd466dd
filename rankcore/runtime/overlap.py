"""Does two blocks of work at once: Python's part of one runs beside NumPy's of the other."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rankcore.runtime import devices

THREADS = 2  # More would only queue for Python's lock.


@contextlib.contextmanager
def mapping(blocks: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yield the `map` for so many blocks. Leaving drops those that have not begun.

    Several devices get one block at a time, since they must all run their programs in one order.
    """
    if blocks < THREADS or devices.cores() < THREADS or devices.count() > 1:
        yield map
        return
    pool = concurrent.futures.ThreadPoolExecutor(THREADS)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
