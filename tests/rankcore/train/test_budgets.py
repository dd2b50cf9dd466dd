"""How many steps a phase gets from its minutes."""

import itertools
import threading
import types

import pytest

from rankcore.config import TrainConfig
from rankcore.runtime import background, machine
from rankcore.train import budgets


@pytest.mark.parametrize(
    ("epochs", "steps", "trials"), [(1, 100, 4), (4, 400, 31), (10, 480, 31)], ids=str
)
def test_steps_are_timed_at_length_only_if_the_budget_may_bind(epochs, steps, trials, monkeypatch):
    clock, taken = itertools.count(step=1 / 8), []
    monkeypatch.setattr(budgets, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    config = TrainConfig(epochs=epochs, cpu_minutes=1, budget="measured")
    assert budgets.steps(config, 100, 0, taken.append, 0) == steps
    assert len(taken) == trials


def test_steps_that_compile_do_not_cut_the_budget(monkeypatch):
    took = []
    monkeypatch.setattr(budgets, "time", types.SimpleNamespace(perf_counter=lambda: sum(took)))
    config = TrainConfig(epochs=10, cpu_minutes=1, budget="measured")
    assert budgets.steps(config, 100, 0, lambda step: took.append(5 if step < 3 else 0.5), 0) == 120


@pytest.mark.parametrize(("epochs", "steps", "waits"), [(1, 100, False), (10, 480, True)])
def test_a_budget_waits_for_the_background_only_if_it_binds(epochs, steps, waits, monkeypatch):
    took, ended = [], threading.Event()
    monkeypatch.setattr(budgets, "time", types.SimpleNamespace(perf_counter=lambda: sum(took)))
    monkeypatch.setattr(machine, "cores", lambda: 2)
    monkeypatch.setattr(background, "wait", lambda wait=background.wait: later.start() or wait())
    later, jobs = threading.Timer(0.2, ended.set), background.Jobs({"counting": ended.wait})
    config = TrainConfig(epochs=epochs, cpu_minutes=1, budget="measured")
    with jobs.running():
        jobs.start()
        found = budgets.steps(
            config, 100, 0, lambda _: took.append(0.125 if ended.is_set() else 0.5), 0
        )
        waited = ended.is_set()
        ended.set()
    assert (found, waited) == (steps, waits)


def test_steps_are_timed_again_if_the_background_ended_while_they_were(monkeypatch):
    took = []
    monkeypatch.setattr(budgets, "time", types.SimpleNamespace(perf_counter=lambda: sum(took)))
    monkeypatch.setattr(background, "is_busy", lambda: len(took) < 7)
    config = TrainConfig(epochs=10, cpu_minutes=1, budget="measured")

    def trial(_):
        took.append(0.5 if background.is_busy() else 0.125)

    assert budgets.steps(config, 100, 0, trial, 0) == 480
