"""Keeps the temporaries of a large program, which are one buffer, in one place of the heap."""

import numpy as np

from rankcore.runtime import allocator

SPARE, SLIVER = 2**26, 2**12  # Bytes. malloc merges a freed piece as large as the second at once.
ALIGNMENT, HEADER = 64, 8  # Of XLA's buffers, and of malloc's chunks.


class Scratch:
    """Room for a buffer that is aligned, freed and asked for again.

    glibc can keep the bytes that aligning left over, so the hole is too small for the next time.
    The buffer would then move, and be held twice. Here an untouched array lies before the hole, and
    yields a sliver to it each time.
    """

    def __init__(self) -> None:
        self._size, self._spare = 0, np.empty(0, np.uint8)

    def _has_room(self) -> bool:
        """Return whether malloc would put the buffer right after the spare array."""
        address = np.empty(self._size + SLIVER // 2, np.uint8).ctypes.data
        return 0 < address - self._spare.ctypes.data - len(self._spare) <= SLIVER

    def _shrink(self, size: int) -> None:
        """Cut the spare array down in place, to where an aligned buffer can follow it."""
        self._spare.resize(
            size - (self._spare.ctypes.data + size + HEADER) % ALIGNMENT, refcheck=False
        )

    def expect(self, size: int) -> None:
        """Make room for so many bytes, or for the most so far."""
        self._size = max(self._size, size)
        if len(self._spare) > 2 * SLIVER:
            self._shrink(len(self._spare) - SLIVER)
            if self._has_room():
                return
        allocator.release_freed_memory()
        self._spare = np.empty(SPARE + self._size + SLIVER, np.uint8)
        self._shrink(SPARE)
