"""A blend that is learnt: boosted trees correct a weighted sum of the signals.

No signal can count against an item. Otherwise the trees would find that what training never saw
is likely to be held out, which holds for the split and not for the shop.
"""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore.signals.blend import Candidates, Weights

MAX_TREES, PATIENCE = 300, 30
CHECKED_ONE_IN = 5  # Of the queries, which decide how many trees there are.
MIN_QUERIES = 100
BASE_SPREAD = 1.5  # The first and the twentieth of the weighted sum start so many logits apart.
OPTIONS = {
    "objective": "lambdarank",
    "metric": "ndcg",
    "eval_at": [10],
    "learning_rate": 0.08,
    "num_leaves": 24,
    "min_data_in_leaf": 100,
    "min_sum_hessian_in_leaf": 1.0,
    "lambda_l2": 5.0,
    "feature_fraction": 0.8,
    "lambdarank_truncation_level": 15,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}


def _features(candidates: Candidates, signals: Sequence[str]) -> np.ndarray:
    """The signals' scores, and then how much the request has to go on."""
    request = candidates.request
    context = len(request.items), len(request.history), len(np.unique(request.history.times))
    features = np.empty((len(candidates.rows), len(signals) + len(context)), np.float32)
    for column, name in enumerate(signals):
        features[:, column] = candidates.scores[name]
    features[:, len(signals) :] = context
    return features


@dataclasses.dataclass(frozen=True)
class Trees:
    base: dict[str, float]
    signals: list[str]
    model: str  # In LightGBM's text format.

    def __str__(self) -> str:
        return f"{self._booster.num_trees()} trees"

    @functools.cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.model)

    def _predict(self, candidates: Candidates, **options: bool) -> np.ndarray:
        return self._booster.predict(_features(candidates, self.signals), num_threads=1, **options)

    def score(self, candidates: Candidates) -> np.ndarray:
        base = Weights(self.base).score(candidates)
        return (base + self._predict(candidates)).astype(np.float32) if len(base) else base

    def shares(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """The trees' part is by Shapley values. `context` is what no signal accounts for."""
        base = Weights(self.base).shares(candidates)
        if not len(candidates.rows):
            return base
        parts = self._predict(candidates, pred_contrib=True).T
        shares = {
            name: part + base.get(name, 0) for name, part in zip(self.signals, parts, strict=False)
        }
        return shares | {"context": parts[len(self.signals) :].sum(0)}

    def stored(self) -> dict[str, Any]:
        return {"weights": self.base}


def fit(
    base: Weights,
    found: Sequence[Candidates],
    relevant: Sequence[np.ndarray],
    groups: Sequence[str],
) -> Trees | None:
    """None unless the trees beat `base` on queries that they did not learn from.

    Queries of one group, such as one user's, are kept on one side.
    """
    import lightgbm

    labels = [np.isin(each.rows, wanted) for each, wanted in zip(found, relevant, strict=True)]
    usable = [at for at, each in enumerate(labels) if each.any()]
    checks = np.array([zlib.crc32(groups[at].encode()) % CHECKED_ONE_IN == 0 for at in usable])
    if len(usable) < MIN_QUERIES or checks.all() or not checks.any():
        return None
    tops = [np.sort(base.score(found[at]))[-20:] for at in usable]
    scale = BASE_SPREAD / max(float(np.mean([top[-1] - top[0] for top in tops])), 1e-6)
    base = Weights({name: scale * weight for name, weight in base.by_signal.items()})
    signals = list(found[0].scores)

    def table(queries: np.ndarray) -> Any:
        return lightgbm.Dataset(
            np.concatenate([_features(found[at], signals) for at in queries]),
            np.concatenate([labels[at] for at in queries]),
            group=[len(labels[at]) for at in queries],
            init_score=np.concatenate([base.score(found[at]) for at in queries]),
        )

    free = _features(found[0], []).shape[1]
    booster = lightgbm.train(
        OPTIONS | {"monotone_constraints": [1] * len(signals) + [0] * free},
        table(np.array(usable)[~checks]),
        MAX_TREES,
        [table(np.array(usable)[checks])],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    trees = Trees(dict(base.by_signal), signals, booster.model_to_string())

    def quality(blend: Trees | Weights) -> float:
        gains = 1 / np.log2(np.arange(10) + 2)
        hits = (
            (np.isin(found[at].rank(blend, 10).rows, relevant[at]), at)
            for at in np.array(usable)[checks]
        )
        return sum(gains[: len(hit)] @ hit / gains[: len(relevant[at])].sum() for hit, at in hits)

    return trees if quality(trees) > quality(base) else None
