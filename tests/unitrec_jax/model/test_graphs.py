import jax
import numpy as np
import pytest

from rankcore.engines import onnx
from rankcore.nn import graphs, outliers
from tests.unitrec_jax.model.test_bart import TEXTS, build
from unitrec_jax.model import graphs as bart_graphs
from unitrec_jax.model import recommender, scorer, tries, turn_cache
from unitrec_jax.model.framing import Candidate, History


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"model.local_layers": 1},
        {"model.local_layers": 0, "model.perplexity": False},
        {"model.local_layers": None, "model.discriminative": False},
    ],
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
    assert 0.99 < scorer.agreement(exact, model.score(params, sample)) < 1
    monkeypatch.setattr(graphs, "LEVELS", 1)
    assert model.choose_engine(params, sample) == "onnx"


@pytest.mark.slow
@pytest.mark.parametrize("local_layers", [0, 1])
def test_earlier_requests_leave_no_trace_in_a_score(bart_folder, local_layers):
    model, params, query = build(bart_folder, **{"model.local_layers": local_layers})
    histories = TEXTS[:6], TEXTS[2:6], TEXTS[:3], TEXTS[:6], TEXTS[5:6] * 3, [], TEXTS[:6][::-1]
    examples = model.examples([query(history, TEXTS[:5]) for history in histories])
    scoring = scorer.Scorer(model.spec, params, int8=True)
    for example, warm in [(example, scoring(*example)) for example in examples]:
        scoring.cache = turn_cache.TurnCache()
        np.testing.assert_equal(warm, scoring(*example))


def test_a_turn_is_kept_by_its_tokens_and_place_within_a_bound(monkeypatch):
    def encoded(*turns):
        def encode(texts):
            new.extend(text.tokens.tolist() for text in texts)
            return [np.stack([text.tokens, text.types], 1) for text in texts]

        new, tokens = [], np.concatenate(turns)
        numbers = np.repeat(np.arange(len(turns)), [len(turn) for turn in turns])
        states = cache.states(History(tokens, numbers, None), encode)
        assert states.tolist() == [[token, at] for at, token in enumerate(tokens)]
        return new

    cache = turn_cache.TurnCache()
    assert encoded([0], [5, 6], [5, 6]) == [[0], [5, 6], [5, 6]]
    assert encoded([0], [5, 6], [5, 6], [7]) == [[7]]
    assert encoded([0], [7], [5, 6]) == [[7], [5, 6]]
    monkeypatch.setattr(turn_cache, "MAX_BYTES", 5 * 16)
    assert encoded([0], [5, 6], [5, 6]) == [] and cache.nbytes == 5 * 16
    assert encoded([0], [7], [5, 6]) == [[7], [5, 6]] and cache.nbytes <= 5 * 16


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
