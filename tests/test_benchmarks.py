"""The size benchmark runs. Its times are not checked."""

import pytest

from benchmarks import shapes, size

pytestmark = pytest.mark.slow


def test_the_size_benchmark_agrees_with_faiss(bert_folder, monkeypatch, capsys):
    monkeypatch.setattr(shapes, "random_backbone", lambda _: str(bert_folder))
    monkeypatch.setattr(size, "_in_process", lambda function, *arguments: function(*arguments))
    size.main(["--scales=0.002"])
    printed = capsys.readouterr().out
    assert "the scores agree at every rank" in printed and printed.count("x ESCI") == 5
