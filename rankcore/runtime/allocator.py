"""Tunes how the process reuses memory: glibc's malloc, and Python's collector."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

from rankcore.runtime import machine

TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8
MAX_CORES_OF_ONE_ARENA = 16  # An arena has one lock, for which more cores would queue.
YOUNG_OBJECTS = 20_000  # With Python's 700, a large call sets off full collections, which stall.


def keep_freed_memory() -> None:
    """Reuse XLA's large buffers, since faulting them in anew takes a quarter of a step.

    It must precede any thread, so entry points call it.
    """
    suits = machine.accelerator() != "tpu" and machine.cores() <= MAX_CORES_OF_ONE_ARENA
    if suits and platform.libc_ver()[0] == "glibc":
        for option, value in [(ARENA_MAX, 1), (MMAP_MAX, 0), (TRIM_THRESHOLD, -1)]:
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Return to the system what a stage has freed, which would lie idle during the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Collect garbage as the command line does, within a program that is not ours."""
    young = gc.get_threshold()[0]
    if not 0 < young < YOUNG_OBJECTS:
        yield
        return
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(young)
