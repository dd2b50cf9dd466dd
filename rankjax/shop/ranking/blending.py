"""Learns how to blend the signals, on `valid`."""

from collections.abc import Sequence

import numpy as np

from rankcore.evaluation.comparison import Comparison, held_out
from rankcore.evaluation.queries import EvalSet
from rankcore.retrieval import rankings
from rankcore.retrieval.blend import Blend, Candidates, Weights
from rankjax.shop.ranking import curves
from rankjax.shop.ranking.curves import Curves
from rankjax.shop.signals import table

QUERIES_TO_CHOOSE, QUERIES_TO_LEARN = 15, 50
NAMED_FROM = 0.05  # A signal with a smaller share of the say is left out of a description.


def _each_ndcg(
    found: Sequence[Candidates], asked: EvalSet, blend: Blend, places: np.ndarray
) -> np.ndarray:
    return asked.take(places).each_ndcg(rankings.by_one([found[at] for at in places], blend, 10))


def fit(found: Sequence[Candidates], asked: EvalSet) -> Curves:
    """Return learned curves if they beat the best simple blend on queries that neither saw.

    The simple blends are the task's fixed weights, and each signal with those to break ties.
    """
    prior, every = table.prior(asked.task, found[0].scores), np.arange(len(found))
    if len(found) < QUERIES_TO_CHOOSE:
        return Curves.straight(Weights(prior))
    faint = {name: weight / 10_000 for name, weight in prior.items()}
    speaking = [name for name in found[0].scores if any(c.scores[name].any() for c in found)]
    simple = [Weights(prior), *(Weights(faint | {name: 1}) for name in speaking)]
    scores = np.stack([_each_ndcg(found, asked, each, every) for each in simple])

    def choose(places: np.ndarray) -> Curves:
        return Curves.straight(simple[scores[:, places].mean(1).argmax()])

    def learn(places: np.ndarray) -> Curves:
        relevant = [asked.relevant[at] for at in places]
        return curves.fit([found[at] for at in places], relevant) or choose(places)

    def score(blend: Curves, places: np.ndarray) -> np.ndarray:
        return _each_ndcg(found, asked, blend, places)

    if len(found) < QUERIES_TO_LEARN:
        return choose(every)
    comparison = Comparison.of(*(held_out(len(found), way, score) for way in (choose, learn)))
    return (learn if comparison.gain > 0 else choose)(every)


def described(blend: Curves, found: Sequence[Candidates]) -> str:
    """Name the signals that decide a blend's rankings, with their shares of the say."""
    shares = blend.deciding(found)
    named = [f"{name} {share:.0%}" for name, share in shares.items() if share >= NAMED_FROM]
    rest = len(shares) - len(named)
    return ", ".join(named) + (f" and {rest} more" if rest else "")
