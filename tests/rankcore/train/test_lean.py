"""The memory of a large model's gradient on a CPU."""

import numpy as np

from rankcore.runtime import allocator
from rankcore.train import lean

SIZE = 10**9  # Never touched, and larger than any hole that other tests leave.


def test_memory_is_released_only_when_the_temporaries_would_move(monkeypatch):
    releases, scratch = [], lean.Scratch()
    monkeypatch.setattr(allocator, "release_freed_memory", lambda: releases.append(True))
    scratch.expect(SIZE)
    scratch.expect(SIZE // 2)
    assert len(releases) == 1
    in_the_way = np.empty(SIZE + lean.ALIGNING, np.uint8)
    scratch.expect(len(in_the_way) - lean.ALIGNING)
    assert len(releases) == 2
