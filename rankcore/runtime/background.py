"""Does NumPy's work on another thread while the main one trains.

Such work must be a pure function of its arguments, and call neither JAX nor `files`. Its result
then does not depend on when it is done, and every host still makes the same calls in one order.
It should also avoid long calls that hold Python's lock, such as those of `scipy.linalg`.
"""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from rankcore.runtime import machine

T = TypeVar("T")
_thread = threading.local()
_unfinished: set[concurrent.futures.Future[Any]] = set()


def is_busy() -> bool:
    return bool(_unfinished)


def wait() -> None:
    """Return when every job that was started has ended."""
    concurrent.futures.wait(_unfinished.copy())


def stop_if_abandoned() -> None:
    """End a long job between two of its steps, if nobody waits for it any more."""
    if (abandoned := getattr(_thread, "abandoned", None)) and abandoned.is_set():
        raise concurrent.futures.CancelledError


class Jobs(Generic[T]):
    """Jobs that `start` does in the background, in their order. Otherwise `result` does each."""

    def __init__(self, jobs: Mapping[Hashable, Callable[[], T]]) -> None:
        self._waiting, self._abandoned = dict(jobs), threading.Event()
        self._started: dict[Hashable, concurrent.futures.Future[T]] = {}
        self._pool = concurrent.futures.ThreadPoolExecutor(
            1, initializer=setattr, initargs=(_thread, "abandoned", self._abandoned)
        )

    def start(self) -> None:
        """Start the jobs, unless they were started before."""
        for key in list(self._waiting) if machine.cores() > 1 else ():
            self._started[key] = job = self._pool.submit(self._waiting.pop(key))
            _unfinished.add(job)
            job.add_done_callback(_unfinished.discard)

    def result(self, key: Hashable) -> T:
        return self._waiting.pop(key)() if key in self._waiting else self._started.pop(key).result()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Share the cores with the jobs, and at the end abandon those that are left."""
        with machine.halved_blas():
            try:
                yield
            finally:
                self._pool.shutdown(wait=False, cancel_futures=True)
                self._abandoned.set()
                self._pool.shutdown()
