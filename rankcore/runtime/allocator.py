"""Lets glibc reuse XLA's large CPU buffers. Faulting them in anew takes a quarter of a step."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Affects the whole process, and must precede its threads, so only entry points call it."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in [(ARENA_MAX, 1), (MMAP_MAX, 0), (TRIM_THRESHOLD, -1)]:
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Between stages, where what one has freed would lie idle beside the files of the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
