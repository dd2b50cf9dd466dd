"""BM25."""

import functools

import bm25s
import numpy as np
import Stemmer

from rankcore.signals.bm25 import Bm25
from rankjax.cli import demo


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
