"""Mixes the towers' score with BM25 and popularity, with weights that validation chooses."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankcore.evaluation import metrics

DEPTH = 200  # Candidates that each signal proposes.
STEPS = (0.25, 0.5, 1, 2, 4)  # Weights to try, in units of the spread of the towers' scores.


class Blend(NamedTuple):
    towers: float = 1
    bm25: float = 0  # Of BM25 divided by the request's best.
    popularity: float = 0

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {weight:.2g}" for name, weight in self._asdict().items() if weight
        )


TOWERS_ALONE, BM25_ALONE, POPULARITY_ALONE = Blend(), Blend(0, 1, 0), Blend(0, 0, 1)


class Ranking(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray


class Candidates(NamedTuple):
    rows: np.ndarray  # Ascending, so that ties go to the earlier catalogue row.
    signals: np.ndarray  # [candidates, 3], in the order of Blend's fields.

    def rank(self, blend: Blend, k: int) -> Ranking:
        scores = self.signals @ np.array(blend, np.float32)
        order = metrics.order_by_score(scores)[:k]
        return Ranking(self.rows[order], scores[order])


def quality(
    blend: Blend, candidates: Sequence[Candidates], relevant: Sequence[np.ndarray]
) -> float:
    """Mean nDCG@10."""
    ranks = map(metrics.ranks_of, relevant, (each.rank(blend, 10).rows for each in candidates))
    return float(np.mean([metrics.ndcg(each, 10) for each in ranks]))


def fit(candidates: Sequence[Candidates], relevant: Sequence[np.ndarray]) -> tuple[Blend, float]:
    """The best blend of a small grid, and its quality. The simplest wins a tie."""
    tops = [np.sort(each.signals[:, 0])[-DEPTH:] for each in candidates if len(each.rows)]
    spread = float(np.mean([top[-1] - top[0] for top in tops] or [1]))
    signed = [0, *(sign * step for step in STEPS for sign in (1, -1))]
    grid = [Blend(1, spread * a, spread * b) for b, a in itertools.product(signed, (0, *STEPS))]
    scored = [
        (blend, quality(blend, candidates, relevant))
        for blend in [*grid, BM25_ALONE, POPULARITY_ALONE]
    ]
    return max(scored, key=lambda pair: pair[1])
