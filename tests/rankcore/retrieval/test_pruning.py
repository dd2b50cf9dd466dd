"""A search that is pruned, or comes alone, ranks as it would with all of its candidates."""

import collections
import dataclasses

import numpy as np
import pyarrow as pa
import pytest

from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.schema import Items
from rankcore.data.tasks import Task
from rankcore.retrieval import blend, lone_search, pruning, retriever
from rankcore.retrieval.base import Change
from rankcore.retrieval.blend import Weights
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.dense import Dense, scan
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.requests import Request
from rankcore.serving import matches

SIZE, WIDTH = 4000, 192
WORDS = [first + second + "ox" for first in "bcdfghjklm" for second in "aeiou"]
MEANINGS = np.random.default_rng(0).standard_normal((50, WIDTH)) * 0.9 ** np.arange(WIDTH)


class Encoder:
    """Adds up the words' meanings."""

    def item_texts(self, texts):
        counts = [[text.split().count(word) for word in WORDS] for text in texts]
        vectors = np.array(counts) @ MEANINGS
        return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)).astype("f")

    def request_texts(self, asked):
        return self.item_texts([text for _, text in asked])

    def token_count(self, texts):
        return len(texts)


@dataclasses.dataclass(frozen=True)
class Blending(retriever.Retriever):
    depth = 80
    weights: Weights = None

    def fitted_blend(self, request):
        return self.weights


def texts(rng, count, words):
    return [" ".join(rng.choice(WORDS, words)) for _ in range(count)]


def items_of(listed):
    ids = [f"item-{row}" for row in range(len(listed))]
    return Items(tables.strings(ids), tables.strings(listed), pa.table({}))


def catalogue_of(rng, updated):
    listed = texts(rng, SIZE, 5)
    # Some items mean what they do not say, so only their vectors find them.
    meant = [text if row % 40 else texts(rng, 1, 2)[0] for row, text in enumerate(listed)]
    signals = [
        Dense(Encoder().item_texts(meant)),
        Bm25.build(listed, Keywords()),
        Popularity.of_counts(rng.integers(50, size=SIZE) * (rng.random(SIZE) < 0.01)),
    ]
    if updated:
        rows, new = np.r_[:100, SIZE : SIZE + 100], texts(rng, 200, 3)
        listed = [*new[:100], *listed[100:], *new[100:]]
        change = Change(rows, Encoder().item_texts(new), items_of(listed))
        signals = [signal.update(change) for signal in signals]
    return Catalogue.of(items_of(listed), signals)


def searches(rng, size):
    return [
        Request(
            Task.SEARCH,
            text,
            barred=rng.choice(size, [0, 300][at % 2]),
            allowed=[None, rng.random(size) < 0.3, rng.random(size) < 0.002][at % 3],
        )
        for at, text in enumerate(["", "zzzzzz", *texts(rng, 30, 1), *texts(rng, 120, 2)])
    ]


@pytest.fixture(autouse=True)
def large(monkeypatch):
    monkeypatch.setattr(scan, "ROUND_FROM", 0)


@pytest.mark.parametrize("updated", [False, True])
@pytest.mark.parametrize("others", [{"bm25": 0.3}, {"bm25": 2}, {"bm25": 0.5, "popularity": 0.4}])
def test_results_are_those_of_all_candidates(others, updated):
    rng, pruned = np.random.default_rng(0), collections.Counter()
    catalogue, weights = catalogue_of(rng, updated), Weights({Dense.name: 0.8} | others)
    ranker = Blending(Encoder(), catalogue, retriever.Settings(False, 0), weights)
    asked = searches(rng, len(catalogue.items.ids))
    for k in (1, 10):
        answers = ranker.retrieve(asked, k), ranker.retrieve(asked, k, rivals=True)
        for few, every in zip(*answers, strict=True):
            np.testing.assert_array_equal(few.ranking, every.ranking)
            pruned[len(few.rounds[0].rows) < len(every.rounds[0].rows)] += 1
    assert pruned[True] > 50 and pruned[False] > 20


def test_keywords_that_weigh_little_leave_the_bounds_unread(monkeypatch):
    monkeypatch.delattr(Dense, "ceilings")
    catalogue = catalogue_of(np.random.default_rng(0), updated=False)
    request = Request(Task.SEARCH, "baox", vector=catalogue.dense.vectors[0])
    weights = Weights({Dense.name: 1, Bm25.name: 0.01})
    (found,) = pruning.gather(catalogue.signals, [request], 80, weights, 10)
    assert len(found.proposed[Dense.name]) == 80


def test_a_better_item_that_no_signal_proposes_stays_out():
    """Or it would be on the first page, and missing where the pages are asked for at once."""
    rng, weights = np.random.default_rng(0), Weights({Dense.name: 1, Bm25.name: 1})
    signals, worded = catalogue_of(rng, updated=False).signals, texts(rng, 50, 2)
    vectors = Encoder().item_texts(texts(rng, 50, 2))
    asked = [Request(Task.SEARCH, t, vector=v) for t, v in zip(worded, vectors, strict=True)]

    def best(found):
        return [each.rank(weights, 3).rows.tolist() for each in found]

    usual = best(blend.gather(signals, asked, 5))
    assert best(pruning.gather(signals, asked, 5, weights, 3)) == usual
    assert best(blend.gather(signals, asked, SIZE)) != usual


def test_a_search_matches_by_a_near_item_that_was_pruned(monkeypatch):
    monkeypatch.setattr(matches, "bar", lambda _: 0.85)
    rng, weights = np.random.default_rng(0), Weights({Dense.name: 1, Bm25.name: 4})
    catalogue = catalogue_of(rng, updated=False)
    catalogue.dense.vectors[:] *= rng.lognormal(0, 0.25, (SIZE, 1))  # The nearest are not the best.
    ranker = Blending(Encoder(), catalogue, retriever.Settings(False, 0), weights)
    asked = [Request(Task.SEARCH, text) for text in texts(rng, 200, 5)]
    few, every = (
        [matches.Matches(ranker, each).any() for each in ranker.retrieve(asked, 1, rivals=rivals)]
        for rivals in (False, True)
    )
    assert few == every and len(set(every)) == 2


def test_popularitys_ceiling_covers_an_item_that_was_added_since():
    (proposal,) = Popularity.of_counts(np.array([9, 0, 0, 0])).propose([Request(0, "")], 2)
    assert proposal.ceiling == proposal.score(np.arange(2, 5)).max() > 0


def test_a_sum_with_a_negative_weight_has_no_bounds():
    assert pruning.suits(Weights({Dense.name: 0.2, Bm25.name: 2}), 10, 200)
    assert not pruning.suits(Weights({Dense.name: -0.2, Bm25.name: 2}), 10, 200)


@pytest.mark.parametrize(("k", "rivals"), [(10, False), (10, True), (80, False)])
def test_a_lone_search_is_ranked_as_in_a_batch(k, rivals):
    rng, weights = np.random.default_rng(0), Weights({Dense.name: 1, Bm25.name: 1})
    catalogue = dataclasses.replace(catalogue_of(rng, updated=True), removed=np.arange(0, SIZE, 3))
    ranker = Blending(Encoder(), catalogue, retriever.Settings(False, 0), weights)
    naming = [Request(Task.SEARCH, text) for text in ("item-7", catalogue.items.texts[8].as_py())]
    asked = [*naming, *searches(rng, len(catalogue.items.ids))[:40]]
    for request, batched in zip(asked, ranker.retrieve(asked, k, rivals=rivals), strict=True):
        assert lone_search.suits(ranker, request, k) and not lone_search.suits(ranker, request, 81)
        alone = lone_search.retrieve(ranker, request, k, rivals)
        assert alone.blend == batched.blend
        np.testing.assert_allclose(alone.ranking, batched.ranking, atol=1e-6)
        np.testing.assert_array_equal(alone.rounds[0].rows, batched.rounds[0].rows)
