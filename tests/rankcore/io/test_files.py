"""Stored arrays."""

import concurrent.futures
import gc
import time

import numpy as np

from rankcore.io import files


def test_threads_read_arrays_while_the_collector_switches_between_them(tmp_path):
    files.write_array(path := files.Path(tmp_path / "a.npy"), np.arange(3))

    def read(depth):  # The fault needs stacks of different depths.
        return read(depth - 1) if depth else {files.read_array(path).sum() for _ in range(300)}

    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(0))
    gc.set_threshold(5, 10, 10**6)
    try:
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            assert list(pool.map(read, [0, 5, 10])) == [{3}] * 3
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
