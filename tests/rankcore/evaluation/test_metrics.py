import urllib.parse

import numpy as np
import pytest
import pytrec_eval
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st

from rankcore.evaluation import metrics, trec
from rankcore.io import files

# (score, relevant) for each candidate. Few distinct scores, so that ties are common.
candidates = st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=30).filter(
    lambda pairs: any(relevant for _, relevant in pairs)
)


@settings(deadline=None)
@given(candidates, st.integers(1, 30))
def test_against_trec_eval_with_ties_and_partial_runs(pairs, depth):
    scores, relevant = map(np.array, zip(*pairs, strict=True))
    order = metrics.order_by_score(scores)[:depth]
    ranks = metrics.ranks_of(np.flatnonzero(relevant), order)
    run = {
        str(item): float(f"{s:.9g}")
        for item, s in zip(order, trec.untied(scores[order]), strict=True)
    }
    qrels = {str(item): 1 for item in np.flatnonzero(relevant)}
    judge = pytrec_eval.RelevanceEvaluator({"q": qrels}, {"recip_rank", "ndcg_cut_10", "recall_5"})
    ours = {
        "recip_rank": metrics.first_hit_mrr(ranks, depth),
        "ndcg_cut_10": metrics.ndcg(ranks, 10),
        "recall_5": metrics.recall(ranks, 5),
    }
    assert ours == pytest.approx(judge.evaluate({"q": run})["q"])


@settings(deadline=None)
@given(candidates.filter(lambda pairs: not all(relevant for _, relevant in pairs)))
def test_against_scikit_learn(pairs):
    scores, relevant = map(np.array, zip(*pairs, strict=True))
    ranks = metrics.ranks_of(np.flatnonzero(relevant), metrics.order_by_score(scores))
    earlier_wins = scores - np.arange(len(scores)) / 100
    assert metrics.auc(ranks, len(scores)) == pytest.approx(
        sklearn.metrics.roc_auc_score(relevant, earlier_wins)
    )
    assert metrics.ndcg(ranks, 5) == pytest.approx(
        sklearn.metrics.ndcg_score([relevant], [earlier_wins], k=5)
    )


def test_the_two_reciprocal_ranks_differ():
    ranks = np.array([2, 4, np.inf])
    assert (metrics.first_hit_mrr(ranks, 10), metrics.first_hit_mrr(ranks, 1)) == (0.5, 0)
    assert metrics.all_clicks_mrr(ranks) == 0.25
    assert metrics.hit_ratio(ranks, 3) == pytest.approx(1 / 3)


def test_a_query_without_results_counts_and_an_undefined_auc_does_not():
    empty = metrics.ranks_of(np.array([3]), np.array([], int))
    values = {
        "recall": [metrics.recall(empty, 5), 1],
        "auc": [metrics.auc(np.array([1.0]), 1), 0.8],
    }
    assert metrics.means(values) == {"recall": 0.5, "auc": 0.8}


def test_no_id_splits_a_field_or_starts_a_comment_of_trec_eval(tmp_path):
    ids = ["#1 dad", "%231 dad", "no#2", "tab\tand\u2028line"]
    trec.write_qrels(files.Path(tmp_path / "qrels"), [(name, [name]) for name in ids])
    trec.write_run(files.Path(tmp_path / "run"), [(name, [name], np.ones(1)) for name in ids])
    for name in ("qrels", "run"):
        rows = [line.split() for line in (tmp_path / name).read_text().splitlines()]
        assert not any(field.startswith("#") for row in rows for field in row)
        assert [urllib.parse.unquote(row[0]) for row in rows] == ids
        assert [urllib.parse.unquote(row[2]) for row in rows] == ids
