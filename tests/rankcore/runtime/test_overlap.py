"""Blocks overlap only where that is safe."""

import threading

import pytest

from rankcore.runtime import devices, overlap


@pytest.mark.parametrize(
    ("blocks", "cores", "count", "overlaps"),
    [(5, 2, 1, True), (1, 2, 1, False), (5, 1, 1, False), (5, 2, 4, False)],
)
def test_only_several_blocks_on_one_device_get_threads(monkeypatch, blocks, cores, count, overlaps):
    monkeypatch.setattr(devices, "cores", lambda: cores)
    monkeypatch.setattr(devices, "count", lambda: count)
    with overlap.mapping(blocks) as mapped:
        done = list(mapped(lambda block: (block, threading.current_thread()), range(blocks)))
    assert [block for block, _ in done] == list(range(blocks))
    assert all((thread is not threading.current_thread()) == overlaps for _, thread in done)
