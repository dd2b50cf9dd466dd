"""Search over vectors: on devices, on the host, and approximately."""

import concurrent.futures
import re
import threading

import jax
import numpy as np
import pytest

from rankcore.io import files, records
from rankcore.retrieval.dense import Dense, clusters, exact, scan, sketch
from rankcore.retrieval.requests import Request


@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_chunked_search_is_exact_and_ties_go_to_the_earlier_row(k):
    rng = np.random.default_rng(0)
    vectors, queries = (rng.integers(-2, 3, (n, 6)).astype(np.float32) for n in (1000, 20))
    scores, rows = exact.ExactIndex(vectors, chunk_rows=256).search(queries, k)
    np.testing.assert_array_equal(rows, np.argsort(-queries @ vectors.T, kind="stable")[:, :k])
    np.testing.assert_array_equal(scores, np.take_along_axis(queries @ vectors.T, rows, 1))


@pytest.mark.parametrize("values", [3, 1000, 10**6])
def test_the_accelerators_top_k_is_the_plain_one_ties_and_all(values):
    scores = np.random.default_rng(0).integers(values, size=(3, 2, 4096)).astype(np.float32)
    scores[0, 0, 5:] = -np.inf
    grouped = jax.jit(exact.grouped_top_k, static_argnums=1)(scores, 16)
    np.testing.assert_array_equal(grouped, jax.lax.top_k(scores, 16))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_sort_an_eighth_of_a_row_at_most(platform):
    best = tuple(jax.ShapeDtypeStruct((16, 1, exact.MIN_DEPTH), kind) for kind in ("f4", "i4"))
    arrays = (jax.ShapeDtypeStruct((rows, 8), "f4") for rows in (16, exact.CHUNK_ROWS))
    traced = exact._program(on_cpu=False).trace(best, *arrays, 0, 0)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    lengths = [int(n) for n in re.findall(r"top_k\(.*?: tensor<16x1x(\d+)xf32>", text)]
    assert len(lengths) == 2 and max(lengths) <= (exact.CHUNK_ROWS + exact.MIN_DEPTH) / 8


def topical(rng, count):
    """Vectors about 30 topics, off centre and of uneven length."""
    topics = np.random.default_rng(1).standard_normal((30, 32))
    vectors = 2 + topics[rng.integers(30, size=count)] + 0.5 * rng.standard_normal((count, 32))
    return (vectors * rng.uniform(0.9, 1.1, (count, 1))).astype(np.float32)


def requests_over(size, rng, count=24):
    shares, vectors = [None, 0.9, 0.3, 0.02, 0.001, 0], topical(rng, count) - 2
    return [
        Request(
            0,
            "",
            barred=rng.choice(size, [0, 3, 500, 1][at % 4]),
            allowed=None if shares[at % 6] is None else rng.random(size) < shares[at % 6],
            vector=vector,
        )
        for at, vector in enumerate(vectors)
    ]


def brute_force(vectors, request, depth):
    rows = np.flatnonzero(request.permits(np.arange(len(vectors))))
    return rows[np.argsort(-(vectors[rows] @ request.vector), kind="stable")[:depth]]


def updated(dense, vectors, rng):
    """After two updates that overlap, and the vectors that it should then hold."""
    vectors = np.concatenate([vectors, np.zeros((50, 32), np.float32)])
    for rows in (np.r_[:700:2, len(vectors) - 50 : len(vectors)], np.arange(40)):
        vectors[rows] = topical(rng, len(rows))
        dense = dense.patched(rows, vectors[rows])
    return dense, vectors


@pytest.mark.parametrize("way", ["plain", "int8", "devices"])
def test_every_exact_way_finds_the_best_permitted_rows(way, monkeypatch):
    if way == "int8":
        monkeypatch.setattr(scan, "ROUND_FROM", 0)
    monkeypatch.setattr(exact.devices, "on_cpu", lambda: way != "devices")
    rng = np.random.default_rng(0)
    stored = topical(rng, 5000)
    for dense, vectors in [(Dense(stored), stored), updated(Dense(stored), stored, rng)]:
        requests = requests_over(len(vectors), rng)
        for request, found in zip(requests, dense.propose(requests, 20), strict=True):
            np.testing.assert_array_equal(found.rows, brute_force(vectors, request, 20))
            truth = vectors @ request.vector
            np.testing.assert_allclose(found.scores, truth[found.rows], atol=1e-4)
            np.testing.assert_allclose(found.score(np.arange(len(vectors))), truth, atol=1e-4)


def test_rounding_never_loses_an_item_that_it_cannot_tell_from_others():
    rng = np.random.default_rng(0)
    vectors = topical(rng, 2000)
    vectors[:1000] = 2 * vectors[0] + 1e-2 * rng.standard_normal((1000, 32))
    (rows,) = scan.RoundedScan(vectors).shortlists([scan.Query(vectors[0], None, 5)])
    assert set(np.argsort(-vectors @ vectors[0])[:5]) <= set(rows) and len(rows) < 1100


def test_the_approximate_index_keeps_its_recall_through_filters_updates_and_storage(tmp_path):
    rng = np.random.default_rng(0)
    stored = topical(rng, 6000)

    def reopened(dense, name):
        records.save(files.Path(tmp_path / name), dense.settled())
        return records.load(files.Path(tmp_path / name), Dense)

    first = reopened(Dense(stored, topical(rng, 128) - 2), "first")
    assert first.clusters.recall > 0.9 and first.clusters.lists_read < first.clusters.lists / 3
    assert not first.approximate and first.serving().approximate
    changed, vectors = updated(first.serving(), stored, rng)
    second = reopened(changed, "second").serving()
    assert second.clusters._index.ntotal == len(stored) + len(changed._changed)
    for dense, truth in [(first.serving(), stored), (changed, vectors), (second, vectors)]:
        requests, recalls = requests_over(len(truth), rng, 60), []
        for request, found in zip(requests, dense.propose(requests, 10), strict=True):
            best = brute_force(truth, request, 10)
            assert len(set(found.rows)) == len(best) and request.permits(found.rows).all()
            np.testing.assert_allclose(found.scores, truth[found.rows] @ request.vector, atol=1e-4)
            recalls += np.isin(best, found.rows).tolist()
        assert np.mean(recalls) >= 0.95
    (everything,) = second.propose([Request(0, "", vector=vectors[0])], 5000)
    assert len(everything.rows) == 5000


def test_only_large_catalogues_whose_vectors_split_into_codes_get_an_index():
    assert clusters.suits(200_000, 384)
    assert not clusters.suits(199_999, 384) and not clusters.suits(200_000, 150)


def test_search_stays_exact_where_no_index_is_good_enough(monkeypatch):
    monkeypatch.setattr(clusters, "TARGET", 1.1)
    rng = np.random.default_rng(0)
    assert not Dense(topical(rng, 500), topical(rng, 8)).settled().serving().approximate


def test_the_approximate_index_keeps_its_recall_under_a_filter_by_category():
    rng = np.random.default_rng(0)
    shelf = rng.integers(240, size=12_000)
    category = shelf % 6
    vectors = rng.standard_normal((6, 64))[category] + rng.standard_normal((240, 64))[shelf]
    vectors = (vectors + 0.7 * rng.standard_normal(vectors.shape)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    dense = Dense(vectors, vectors[-128:]).settled().serving()
    assert dense.clusters.lists_read < dense.clusters.lists / 10
    for allows in (np.equal, np.not_equal, lambda each, own: each == (own + 1) % 6):
        requests = [
            Request(0, "", allowed=allows(category, category[row]), vector=vectors[row])
            for row in range(100)
        ]
        found = zip(requests, dense.propose(requests, 10), strict=True)
        recalls = [np.isin(brute_force(vectors, asked, 10), best.rows) for asked, best in found]
        assert np.mean(recalls) >= 0.95


def test_threads_that_open_the_approximate_index_together_get_the_same_one(monkeypatch):
    both, index = threading.Barrier(2, timeout=10), clusters.Clusters()
    monkeypatch.setattr("faiss.deserialize_index", lambda _: [both.wait()])
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: index._index, range(2))
    assert first is second is index._index


def test_no_score_exceeds_its_ceiling_even_after_updates(monkeypatch):
    monkeypatch.setattr(scan, "ROUND_FROM", 0)
    rng = np.random.default_rng(0)
    stored, queries = topical(rng, 5000), topical(rng, 20) - 2
    queries[0], queries[1], stored[0] = 0, stored[1], 0
    requests = [Request(0, "", vector=vector) for vector in queries]
    for dense, vectors in [(Dense(stored), stored), updated(Dense(stored), stored, rng)]:
        truth = np.array([dense.scores(np.arange(len(vectors)), each) for each in queries])
        excess = np.array(list(dense.ceilings(requests))) - truth
        assert excess.min() >= 0 and excess.mean() < truth.std()


@pytest.mark.parametrize("width", [1, 64, 200])
def test_a_ceiling_holds_for_the_queries_that_see_most_of_what_a_sketch_lacks(width):
    rng = np.random.default_rng(0)
    vectors = (3 + rng.standard_normal((1000, width)) * 0.99 ** np.arange(width)).astype("f")
    made = sketch.Sketch(vectors)
    axes, centred = made._axes_DxA, vectors - made._centre_D
    levels, steps = sketch._rounded((centred @ axes).reshape(1000, -1, sketch.GROUP))
    rounded_off = (centred @ axes - (levels * steps).reshape(1000, -1)) @ axes.T
    for queries in (rounded_off, centred - centred @ axes @ axes.T, vectors):
        excess = np.array(list(made.ceilings(queries[:50]))) - queries[:50] @ vectors.T
        assert excess.min() >= 0
    assert excess.mean() == pytest.approx(made.slack, rel=0.2, abs=0.02)


def test_a_ceiling_holds_for_vectors_of_zeros():
    queries = np.random.default_rng(0).standard_normal((50, 200), "f")
    ceilings = sketch.Sketch(np.zeros((100, 200), "f")).ceilings(queries)
    assert np.min(list(ceilings)) >= 0
