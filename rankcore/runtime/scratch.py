"""Keeps the temporaries of a large program, which are one buffer, in one place of the heap."""

import numpy as np

from rankcore.runtime import allocator

SPARE, SLIVER = 2**24, 2**12  # Bytes. malloc merges a freed piece as large as the second at once.
ALIGNMENT, HEADER = 64, 8  # Of XLA's buffers, and of malloc's chunks.


class Scratch:
    """Room for a buffer that is aligned, freed and asked for again.

    glibc can keep the bytes that aligning left over, so the hole is too small for the next time.
    The buffer would then move, and be held twice. Here an untouched array lies before the hole, and
    yields a sliver to it each time.
    """

    def __init__(self) -> None:
        self._size = self._address = 0
        self._spare = np.empty(0, np.uint8)

    def _place(self) -> int:
        """Return where malloc would put the buffer now."""
        return np.empty(self._size + SLIVER // 2, np.uint8).ctypes.data

    def _shrink(self, size: int) -> None:
        """Cut the spare array down in place, to where an aligned buffer can follow it."""
        size -= (self._spare.ctypes.data + size + HEADER) % ALIGNMENT
        self._spare.resize(size, refcheck=False)

    def expect(self, size: int) -> None:
        """Make room for so many bytes, or for the most so far. If they move, free the old place."""
        self._size, left = max(self._size, size), len(self._spare) - SLIVER
        if left > SLIVER:
            self._shrink(left)
        if left <= SLIVER or not 0 < self._place() - self._spare.ctypes.data <= left + SLIVER:
            del self._spare  # So that its place can be taken again.
            self._spare = np.empty(SPARE + self._size + SLIVER, np.uint8)
            self._shrink(SPARE)
        before, self._address = self._address, self._place()
        if abs(self._address - before) > 2 * SPARE:
            allocator.release_freed_memory()
