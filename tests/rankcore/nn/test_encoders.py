"""The packed BERT, its dropout, and the search over its vectors."""

import dataclasses
import functools

import bm25s
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import Stemmer
from hypothesis import given
from hypothesis import strategies as st

from rankcore import backbone, bert, devices, dropout, encoding, optimizer, packing, search
from rankcore.bm25 import Bm25
from rankcore.config import TrainConfig
from rankjax import demo, models
from tests import helpers
from uia_jax import batches
from uia_jax.config import UiaConfig
from uia_jax.towers import Towers

TEXTS = ["", "Crème brûlée torch", "usb hub " * 20, *list(demo.texts().values())[:9]]


def assert_matches_transformers(name, pooling):
    import torch
    import transformers

    pretrained = backbone.fetch(name, bert.MODEL_TYPES)
    spec = bert.BertSpec.from_config(pretrained.config, pooling, "float32")
    tokenizer = pretrained.tokenizer
    params = devices.replicate(bert.pretrained_params(spec, backbone.weights(name), name))
    texts = [
        packing.Text(np.array([tokenizer.start, *ids, tokenizer.end]))
        for ids in tokenizer(TEXTS, 62)
    ]
    packed = encoding.encode(spec, params, texts, 256)
    np.testing.assert_allclose(
        packed[:2], [encoding.encode(spec, params, [t])[0] for t in texts[:2]], atol=1e-4
    )

    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    mask = inputs["attention_mask"][..., None]
    expected = states[:, 0] if pooling == "cls" else (states * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(packed, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "mean"),
        ("bert-base-uncased", "cls"),
        ("roberta-base", "cls"),
    ],
)
def test_hub_models_match_transformers_packed_or_alone(name, pooling):
    assert_matches_transformers(name, pooling)


def test_special_tokens_in_text_stay_text(bert_folder):
    tokenizer = backbone.fetch(str(bert_folder), bert.MODEL_TYPES).tokenizer
    assert tokenizer.end not in tokenizer(["a [SEP] b"], 16)[0]


@given(st.lists(st.integers(1, 64), max_size=60))
def test_packing_places_each_text_once_within_bounds(lengths):
    rows = packing.assign(lengths, 64)
    assert sorted(text for row in rows for text in row) == list(range(len(lengths)))
    assert all(sum(lengths[text] for text in row) <= 64 and len(row) <= 8 for row in rows)


def test_varied_batches_take_a_handful_of_shapes():
    sizes = np.random.default_rng(0).normal([40, 90], [3, 5], (2000, 2)).astype(int)
    ladder = packing.Ladder.fit(sizes[:32])
    shapes = np.array([ladder.cover(size) for size in sizes])
    assert (shapes >= sizes).all() and len(np.unique(shapes, axis=0)) <= 4


def test_dropout_has_its_rate_and_no_pattern():
    keys = dropout.combine(np.uint32(5), jnp.arange(2000))
    dropped = np.asarray(dropout.Dropout(0.1).apply({}, jnp.ones((2000, 384)), keys))
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert np.abs(np.corrcoef(dropped.T) - np.eye(384)).max() < 0.13  # Chance reaches about 0.11.


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_gradient_caching_gives_the_full_batch_gradient_with_dropout(bert_folder, pooling):
    settings = {"model.backbone": bert_folder, "model.pooling": pooling, "model.max_tokens": 64}
    model, texts = models.uia(settings), list(demo.texts().values())
    batch = model.pack([("search", *texts[n : n + 3]) for n in range(0, 48, 3)])
    batch = batch._replace(
        texts=tuple(
            p._replace(rows=jax.tree.map(lambda a: np.resize(a, (16, a.shape[1])), p.rows))
            for p in batch.texts
        )
    )
    towers = Towers.from_config(UiaConfig(), backbone.fetch(str(bert_folder), bert.MODEL_TYPES))
    towers = dataclasses.replace(towers, spec=dataclasses.replace(towers.spec, pooling=pooling))

    def gradient(towers, **options):
        loss, grads = jax.jit(jax.value_and_grad(functools.partial(towers.loss, **options)))(
            model.params, batch
        )
        return float(loss), dict(enumerate(jax.tree.leaves(grads)))

    (loss, whole) = gradient(towers)
    (cached_loss, cached) = gradient(dataclasses.replace(towers, remat=True), chunk_rows=2)
    assert cached_loss == pytest.approx(loss, abs=1e-5)
    helpers.assert_close_to_largest(cached, whole, 1e-5)
    assert float(
        jax.jit(functools.partial(towers.loss, train=False))(model.params, batch)
    ) != pytest.approx(loss)


def test_a_pool_limits_the_negatives_as_the_authors_four_gpus_did():
    allowed = batches.pool_mask(384, 96)
    assert set(allowed.sum(1)) == {192}
    assert np.flatnonzero(allowed[100]).tolist() == [*range(96, 192), *range(480, 576)]


def test_legacy_adam_adds_epsilon_before_the_bias_correction():
    config = TrainConfig(
        learning_rate=1.0, warmup_share=0, epsilon=1e-3, legacy_adam=True, weight_decay=0
    )
    state, _ = optimizer.update(
        config, 10, optimizer.initial_state({"w": jnp.zeros(1)}), {"w": jnp.full(1, 0.01)}
    )
    first, second = 0.1 * 0.01, 0.001 * 0.01**2
    assert float(state.params["w"][0]) == pytest.approx(
        -(0.001**0.5) / 0.1 * first / (second**0.5 + 1e-3), rel=1e-4
    )


@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_chunked_search_is_exact_and_ties_go_to_the_earlier_row(k):
    rng = np.random.default_rng(0)
    vectors, queries = (rng.integers(-2, 3, (n, 6)).astype(np.float32) for n in (1000, 20))
    scores, rows = search.ExactIndex(vectors, chunk_rows=256).search(queries, k)
    np.testing.assert_array_equal(rows, np.argsort(-queries @ vectors.T, kind="stable")[:, :k])
    np.testing.assert_array_equal(scores, np.take_along_axis(queries @ vectors.T, rows, 1))


def test_batched_bm25_gives_the_scores_of_bm25s():
    texts = list(demo.texts().values())
    queries = ["running shoes running", "the", "zzz", "Dog leashes"]
    analyse = functools.partial(
        bm25s.tokenize, stemmer=Stemmer.Stemmer("english"), return_ids=False
    )
    judge = bm25s.BM25(k1=0.9, b=0.4)
    judge.index(analyse(texts))
    for query, (items, scores) in zip(
        analyse(queries), Bm25.build(texts).matches(queries), strict=True
    ):
        expected = judge.get_scores(query) if query else np.zeros(len(texts))
        np.testing.assert_allclose(np.bincount(items, scores, len(texts)), expected, rtol=1e-5)
    assert Bm25.build(["a", "?"]).search(["a"], 5)[0].size == 0
