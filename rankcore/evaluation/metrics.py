"""Ranking metrics of one query, from the ranks of its relevant items.

`ranks` has one entry per relevant item: its 1-based rank, or infinity if it was not retrieved.
Relevance is binary, but for `graded_ndcg`. Of equal scores, the earlier candidate or catalogue row
ranks first.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Metric = Callable[[np.ndarray], float]
PerQuery = dict[str, list[float]]


def order_by_score(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def ranks_of(relevant: np.ndarray, ranking: np.ndarray) -> np.ndarray:
    """Return the ranks of the `relevant` items in `ranking`, a list of items from the best on."""
    ranks = np.full(len(relevant), np.inf)
    item, position = divmod((relevant[:, None] == ranking).ravel().nonzero()[0], len(ranking) or 1)
    ranks[item] = position + 1
    return ranks


def first_hit_mrr(ranks: np.ndarray, k: int) -> float:
    """Return the reciprocal rank of the first hit, as in retrieval."""
    first = float(ranks.min())
    return 1 / first if first <= k else 0.0


def all_clicks_mrr(ranks: np.ndarray) -> float:
    """Return the mean reciprocal rank of all relevant items, as in MIND."""
    return float(np.mean(1 / ranks))


def _dcg(ranks: Iterable[float]) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)  # For so few, NumPy is slower.


@functools.cache
def _ideal_dcg(hits: int) -> float:
    return _dcg(range(1, hits + 1))


def ndcg(ranks: np.ndarray, k: int) -> float:
    return _dcg(ranks[ranks <= k].tolist()) / _ideal_dcg(min(k, len(ranks)))


def graded_ndcg(ranks: np.ndarray, gains: np.ndarray, k: int) -> float:
    """Return nDCG with each relevant item's grade as its gain, as trec_eval computes it."""
    best = np.sort(gains.astype(float))[::-1][:k]
    ideal = (best / np.log2(np.arange(len(best)) + 2)).sum()
    return float((gains / np.log2(ranks + 1))[ranks <= k].sum() / ideal)


def recall(ranks: np.ndarray, k: int) -> float:
    return np.count_nonzero(ranks <= k) / len(ranks)


# UniTRec's HR@k is the share of the clicks in the top k, not whether any is there.
hit_ratio = recall


def auc(ranks: np.ndarray, candidates: int) -> float:
    """Return the share of relevant-irrelevant pairs in the right order, or NaN without a pair."""
    positives, negatives = len(ranks), candidates - len(ranks)
    if not negatives:
        return np.nan
    misordered = ranks.sum() - positives * (positives + 1) / 2
    return float(1 - misordered / (positives * negatives))


def per_query(metrics: Mapping[str, Metric], ranks: Sequence[np.ndarray]) -> PerQuery:
    return {name: [metric(query) for query in ranks] for name, metric in metrics.items()}


def means(values: Mapping[str, Any]) -> dict[str, float]:
    """Return each metric's mean over the queries for which it is defined, if there is one."""
    defined = {name: np.array(each)[~np.isnan(each)] for name, each in values.items()}
    return {name: float(each.mean()) for name, each in defined.items() if len(each)}
