"""UniTRec as a reranker."""

import numpy as np
import pytest

import rankjax
from rankjax.cli import demo
from tests import helpers
from tests.helpers import ok, predict, scores_by_item


def test_the_reranker_orders_the_top_as_unitrec_does(uia_run, unitrec_run):
    line = {"task": "search", "request": "tea", "k": 8}
    both = [f"--reranker={unitrec_run}", "--rerank_depth=5"]
    (plain,) = predict(uia_run, [line])
    history = [{"task": "search", "request": "x", "item_id": "tent-1"}]
    anonymous, reranked, logged = predict(
        uia_run, [line, line | {"history": history}, line | {"user_id": "u3"}], *both
    )
    top, rest = plain["results"][:5], plain["results"][5:]
    scores = rankjax.load(unitrec_run).rank([demo.texts()["tent-1"]], [hit["text"] for hit in top])[
        "score"
    ]
    expected = [top[at] for at in np.argsort(scores)[::-1]] + rest
    assert list(scores_by_item(reranked)) == [hit["item_id"] for hit in expected]
    assert scores_by_item(anonymous) == pytest.approx(scores_by_item(plain)) and logged != anonymous


def test_evaluate_measures_the_reranker(uia_run, unitrec_run, tmp_path):
    ok(
        "--mode=evaluate",
        f"--workdir={uia_run}",
        f"--reranker={unitrec_run}",
        f"--output={tmp_path}",
        "--config.evaluation.max_requests=20",
    )
    sections = helpers.read_json(tmp_path / "results.json")["sections"]
    pairs = [(each["systems"]["model"], each["systems"]["UIA alone"]) for each in sections]
    assert max(len(reranked["ndcg@10"]) for reranked, _ in pairs) == 20
    assert all(reranked["recall@50"] == alone["recall@50"] for reranked, alone in pairs)
    assert any(reranked["ndcg@10"] != alone["ndcg@10"] for reranked, alone in pairs)
