"""Where a large program's temporaries lie in the heap."""

import platform
import subprocess
import sys

import pytest

from tests.helpers import ROOT

# It aligns a buffer as XLA does, and something else takes the bytes that are left over.
PROGRAM = """
import ctypes
from rankcore.runtime import allocator, machine, scratch

machine.cores, machine.accelerator = lambda: 2, lambda: None
allocator.keep_freed_memory()
libc, buffer, size, room = ctypes.CDLL(None), ctypes.c_void_p(), 10**8, scratch.Scratch()
holes = [(bytearray(2 * size), bytearray(size)) for _ in range(2)]  # Two other places that fit.
holes = [between for _, between in holes]
for call in range(50):
    room.expect(size)
    libc.posix_memalign(ctypes.byref(buffer), ctypes.c_size_t(64), ctypes.c_size_t(size))
    for small in (24, 40, 56, 72, 88) * 8:
        libc.malloc(small)
    libc.free(buffer)
    print(buffer.value)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's malloc is tuned.")
def test_the_buffer_stays_in_its_place():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT)
    addresses = list(map(int, printed.split()))
    assert max(addresses) - min(addresses) < 10**6
