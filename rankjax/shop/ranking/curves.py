"""A blend that is learnt: a rising curve of each signal's score, added up.

The curves mix logarithms, so that signals can multiply: an item that suits the user and is in
demand. None can fall. Otherwise the blend would find that what training never saw is likely to be
held out, which holds for the split and not for the shop.

Axes: N candidates, S signals, F features of a signal.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.optimize

from rankcore.retrieval.blend import Candidates, Weights
from rankcore.retrieval.requests import is_in

KNEES = np.array([0.003, 0.03, 0.3], np.float32)  # Where each logarithm of a scaled score sets in.
FEATURES = 1 + len(KNEES)
CONTENDERS = 25
ITERATIONS = 60
ROUGH_QUERIES, ROUGH_ITERATIONS = 300, 25  # Of the first fit, which only picks the contenders.


def _features(scores_SxN: np.ndarray) -> np.ndarray:
    """Return each scaled score and its logarithms, [F, S, N]. A silent signal's are all 0."""
    features = np.empty((FEATURES, *scores_SxN.shape), np.float32)
    features[0] = scores_SxN
    np.log(np.maximum(scores_SxN, 0) / KNEES[:, None, None] + 1, out=features[1:])
    return features


def _scores(candidates: Candidates, signals: Sequence[str]) -> np.ndarray:
    return np.array([candidates.scores[name] for name in signals], np.float32)


@dataclasses.dataclass(frozen=True)
class Curves:
    """A blend that adds up a rising curve of each signal's score."""

    signals: list[str]
    scales: np.ndarray  # [S]
    weights: np.ndarray  # [S, F]

    @classmethod
    def straight(cls, weights: Weights) -> Self:
        """Return the curves of a weighted sum."""
        slopes = np.array(list(weights.by_signal.values()), np.float32)[:, None]
        return cls(
            list(weights.by_signal),
            np.ones(len(slopes), np.float32),
            np.pad(slopes, [(0, 0), (0, len(KNEES))]),
        )

    def deciding(self, found: Sequence[Candidates]) -> dict[str, float]:
        """Return each signal's share of what sets the best candidates apart, the largest first."""
        spreads = np.full(len(self.signals), 1e-12)
        for each in found:
            if len(each.rows):
                parts = self._parts(each)
                spreads += parts[:, np.argsort(-parts.sum(0))[:CONTENDERS]].std(1)
        return {self.signals[at]: spreads[at] / spreads.sum() for at in np.argsort(-spreads)}

    def _parts(self, candidates: Candidates) -> np.ndarray:
        """Return each signal's part of the scores, [S, N]."""
        features = _features(_scores(candidates, self.signals) / self.scales[:, None])
        return np.einsum("fsn,sf->sn", features, self.weights)

    def score(self, candidates: Candidates) -> np.ndarray:
        return self._parts(candidates).sum(0)

    def shares(self, candidates: Candidates) -> dict[str, np.ndarray]:
        return dict(zip(self.signals, self._parts(candidates), strict=True))


def _fit(
    found: Sequence[Candidates], relevant: Sequence[np.ndarray], iterations: int
) -> Curves | None:
    """Fit a softmax over each query's candidates, or return None if no query has a hit."""
    pairs = [
        (each, is_in(each.rows, np.sort(wanted)), len(wanted))
        for each, wanted in zip(found, relevant, strict=True)
    ]
    if not (pairs := [pair for pair in pairs if pair[1].any()]):
        return None
    lengths = np.array([len(hits) for _, hits, _ in pairs])
    starts, names = np.cumsum(lengths) - lengths, list(found[0].scores)
    scores = np.concatenate([_scores(each, names) for each, _, _ in pairs], 1)
    varies = (scores != scores[:, starts].repeat(lengths, 1)).any(1)
    if not (signals := list(itertools.compress(names, varies))):
        return None
    scores = scores[varies]
    scales = np.array([np.quantile(np.abs(each[each != 0]), 0.99) for each in scores], np.float32)
    features = _features(scores / scales[:, None]).reshape(-1, scores.shape[1])
    spreads = features.std(1) + 1e-3  # Dividing by them lets the optimiser treat all alike.

    # A query counts by the root of what it can add to nDCG@10, so that long orders do not rule.
    best = np.cumsum(1 / np.log2(np.arange(10) + 2))
    counts = np.array(
        [np.sqrt(hits.sum() / best[min(wanted, 10) - 1]) for _, hits, wanted in pairs], np.float32
    )
    targets = np.concatenate(
        [hits * (count / hits.sum()) for (_, hits, _), count in zip(pairs, counts, strict=True)]
    )

    def loss(raw: np.ndarray) -> tuple[float, np.ndarray]:
        weights = (raw / spreads).astype(np.float32)
        logits = weights @ features
        logits -= np.repeat(np.maximum.reduceat(logits, starts), lengths)
        powers = np.exp(logits)
        totals = np.add.reduceat(powers, starts)
        errors = (powers * np.repeat(counts / totals, lengths) - targets).astype(np.float32)
        value = (
            counts.astype(np.float64) @ np.log(totals)
            - targets.astype(np.float64) @ logits
            + raw @ raw
        )
        return value / counts.sum(), (features @ errors / spreads + 2 * raw) / counts.sum()

    start, bounds = np.zeros(len(spreads)), [(0, None)] * len(spreads)
    raw = scipy.optimize.minimize(
        loss, start, jac=True, bounds=bounds, options={"maxiter": iterations}
    ).x
    weights = (raw / spreads).astype(np.float32).reshape(FEATURES, len(signals)).T
    used = weights.any(1)
    kept = [name for name, is_used in zip(signals, used, strict=True) if is_used]
    return Curves(kept, scales[used], weights[used]) if kept else None


def fit(found: Sequence[Candidates], relevant: Sequence[np.ndarray]) -> Curves | None:
    """Fit twice: what tells the best candidates apart is not what tells them from the rest."""
    some = slice(None, None, len(found) // ROUGH_QUERIES + 1)
    if (rough := _fit(found[some], relevant[some], ROUGH_ITERATIONS)) is None:
        return None
    best = [each.take(np.argsort(-rough.score(each))[:CONTENDERS]) for each in found]
    return _fit(best, relevant, ITERATIONS) or rough
