"""The benchmarks run, and judge their peers fairly. Times are not checked."""

import numpy as np
import pytest

from benchmarks import meters, shapes, size, speed, turns


@pytest.mark.slow
def test_the_size_benchmark_agrees_with_faiss(bert_folder, monkeypatch, capsys):
    monkeypatch.setattr(shapes, "random_backbone", lambda _: str(bert_folder))
    monkeypatch.setattr(size, "_in_process", lambda function, *arguments: function(*arguments))
    size.main(["--scales=0.002"])
    printed = capsys.readouterr().out
    assert "the scores agree at every rank" in printed and printed.count("x ESCI") == 5


@pytest.mark.parametrize(
    ("work", "name", "ours", "theirs", "agrees"),
    [
        ("search", "ONNX int8", 10, 10, True),
        ("search", "ONNX int8", 10, 9, False),
        ("uia_training", "length-grouped bfloat16", 2, 2.01, True),
        ("uia_training", "authors' padding", 2, 2.01, False),
    ],
)
def test_a_peer_counts_if_it_agrees_as_closely_as_its_precision_allows(
    monkeypatch, work, name, ours, theirs, agrees
):
    def result(name, value):
        return turns.Result(name, np.array(value, np.float32), np.ones(1), 0, 0, 0, "")

    monkeypatch.setattr(meters, "on_cpu", lambda: True)
    assert speed._agreement(work, result(name, theirs), result("first", ours))[0] == agrees
