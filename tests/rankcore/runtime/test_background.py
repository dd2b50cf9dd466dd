"""Jobs beside the main thread."""

import itertools
import threading

import pytest

from rankcore.runtime import background, machine


@pytest.mark.parametrize(("cores", "started"), [(1, True), (2, True), (2, False)])
def test_each_job_is_done_once_and_aside_only_if_started_with_a_core_to_spare(
    cores, started, monkeypatch
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    calls = itertools.count()
    jobs = background.Jobs(dict.fromkeys("ab", lambda: (next(calls), threading.current_thread())))
    with jobs.running():
        for _ in range(2 * started):
            jobs.start()
        numbers, threads = zip(jobs.result("a"), jobs.result("b"), strict=True)
    assert numbers == (0, 1) and next(calls) == 2
    assert (threading.current_thread() not in threads) == (started and cores > 1)


def test_jobs_are_done_in_their_order_and_once(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    done = []
    jobs = background.Jobs({key: lambda key=key: done.append(key) for key in "bac"})
    with jobs.running():
        for _ in range(2):
            jobs.start()
            background.wait()
            assert done == ["b", "a", "c"]


def test_an_interrupt_ends_the_job_in_hand_and_starts_no_other(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    began, others = threading.Event(), []

    def endless():
        while True:
            began.set()
            background.stop_if_abandoned()

    jobs = background.Jobs({"endless": endless, "other": lambda: others.append(1)})
    with pytest.raises(KeyboardInterrupt), jobs.running():
        jobs.start()
        began.wait()
        raise KeyboardInterrupt
    assert not others
