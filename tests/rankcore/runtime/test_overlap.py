"""Blocks overlap only where that is safe."""

import concurrent.futures
import threading
import time

import pytest

from rankcore.runtime import devices, overlap


@pytest.mark.parametrize(
    ("blocks", "cores", "count", "overlaps"),
    [(5, 2, 1, True), (1, 2, 1, False), (5, 1, 1, False), (5, 2, 4, False)],
)
def test_only_several_blocks_on_one_device_get_threads(monkeypatch, blocks, cores, count, overlaps):
    monkeypatch.setattr(devices, "cores", lambda: cores)
    monkeypatch.setattr(devices, "count", lambda: count)
    done = list(overlap.mapped(lambda block: (block, threading.current_thread()), range(blocks)))
    assert [block for block, _ in done] == list(range(blocks))
    elsewhere = [thread is not threading.current_thread() for _, thread in done]
    assert elsewhere == [False] + [overlaps] * (blocks - 1)


def test_an_error_drops_the_blocks_that_have_not_begun(monkeypatch):
    monkeypatch.setattr(devices, "cores", lambda: 2)
    begun = []

    def work(block):
        begun.append(block)
        time.sleep(0.01)
        return 1 / (block - 1)

    with pytest.raises(ZeroDivisionError):
        list(overlap.mapped(work, range(2000)))
    assert len(begun) < 2000


def test_both_calls_run_at_once_and_the_seconds_error_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(devices, "cores", lambda: 2)
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(overlap.both(meeting.wait, meeting.wait)) == [0, 1]
    with pytest.raises(ZeroDivisionError):
        overlap.both(meeting.wait, lambda: meeting.wait() / 0)


@pytest.mark.parametrize("cause", ["one core", "busy", "shut down"])
def test_the_caller_does_both_calls_where_the_helper_cannot(monkeypatch, cause):
    monkeypatch.setattr(devices, "cores", lambda: 1 if cause == "one core" else 2)
    with concurrent.futures.ThreadPoolExecutor(1) as helper:
        monkeypatch.setattr(overlap, "_helper", lambda: helper)
        helper.submit((free := threading.Event()).wait, 30 * (cause == "busy"))
        if cause == "shut down":
            helper.shutdown()
        found = overlap.both(lambda: time.sleep(0.05), threading.current_thread)
        free.set()
    assert found == (None, threading.current_thread())
