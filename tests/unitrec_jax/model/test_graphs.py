import jax
import numpy as np
import pytest

from rankcore.engines import onnx
from rankcore.nn import graphs, outliers
from tests.unitrec_jax.model.test_bart import TEXTS, build
from unitrec_jax.model import graphs as bart_graphs
from unitrec_jax.model import recommender, tries
from unitrec_jax.model.framing import Candidate


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [{"model.local_layers": 1}, {"model.perplexity": False}, {"model.discriminative": False}],
)
def test_onnx_gives_the_scores_of_jax(bart_folder, changes, monkeypatch):
    monkeypatch.setattr(bart_graphs, "WORDS", 48)
    model, params, query = build(bart_folder, **changes)
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda p: p + 0.1 * rng.standard_normal(p.shape, "f"), params)
    many = [f"{a} {b}" for a in TEXTS[:8] for b in TEXTS[:8]]  # More than one trie holds.
    asked = [query(TEXTS[:5], many), query([], ["", TEXTS[0]]), query(TEXTS[:1], [])]
    expected = model.score(params, asked)
    model.engine = "onnx"
    for ours, theirs in zip(model.score(params, asked), expected, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert a is b is None or a == pytest.approx(b, abs=1e-4)


@pytest.mark.slow
def test_auto_takes_int8_only_where_it_agrees(bart_folder, monkeypatch):
    model, params, query = build(bart_folder, engine="auto")
    sample = [query(TEXTS[n : n + 3], TEXTS[:20]) for n in range(3)]
    assert model.choose_engine(params, sample) == "onnx"
    exact = model.score(params, sample)
    monkeypatch.setattr(recommender, "INT8_FROM_WIDTH", 0)
    assert model.choose_engine(params, sample) == "onnx_int8"
    assert 0.99 < bart_graphs.agreement(exact, model.score(params, sample)) < 1
    monkeypatch.setattr(graphs, "LEVELS", 1)
    assert model.choose_engine(params, sample) == "onnx"


def test_a_loud_feature_does_not_drown_the_others():
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((2, 64, 64), "f")
    x[:, 5] *= 300

    def error(graph):
        blocks = graph.products(graph.input("x", np.float32, x.shape), kernel, 24)
        y = graph("Concat", *blocks, axis=1)
        text = dict.fromkeys([graphs.TOKENS, graphs.TYPES], np.zeros((1, 1), np.int64))
        (found,) = onnx.session(graph, {"y": (y, x.shape)}, 1).run(None, text | {"x": x})
        return np.abs(found - x @ kernel).mean()

    plain, sparing = graphs.TextGraph(int8=True), outliers.Sparing([x])
    assert error(sparing) < error(plain) / 20


@pytest.mark.parametrize(("count", "sizes"), [(1, [70]), (3, [20, 30, 20]), (20, [10] * 7)])
def test_even_tries_share_out_every_candidate(count, sizes):
    offers = [tries.Offer(0, Candidate(np.full(10, n), np.arange(9)), (0, n)) for n in range(7)]
    assert [len(trie.nodes) for trie in tries.even_tries(offers, count)] == sizes
