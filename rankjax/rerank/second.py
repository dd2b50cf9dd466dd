"""The second stage, and how its scores mix with the first's."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rankcore.data.schema import Items
from rankcore.evaluation import metrics
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.requests import History, Request
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.serve import predictor

BLOCK = 32


def _as_in_training(history: History) -> History:
    """Order the events of one moment by catalogue row. An unknown time is a moment of its own."""
    moments = np.cumsum(np.diff(history.times, prepend=np.nan) != 0)
    return history[np.lexsort((history.items, moments))]


@dataclasses.dataclass(frozen=True)
class Reranker:
    """A UniTRec workdir that scores the top of other rankings."""

    workdir: Workdir
    config: UnitrecConfig
    depth: int
    evaluated: bool = False

    @property
    def turns(self) -> int:
        return self.config.data.max_turns

    @functools.cached_property
    def predictor(self) -> Any:
        return predictor.open_predictor(self.config, self.workdir, self.evaluated)

    def before_refit(self) -> Self:
        """Return the reranker that can be scored on held-out events, not having learnt them."""
        was_refitted = self.workdir.serving.get("evaluated") and not self.evaluated
        return dataclasses.replace(self, evaluated=True) if was_refitted else self

    def _entries(self, items: Items, rows: np.ndarray, times: np.ndarray) -> list[Any]:
        texts = items.texts.take(rows).to_pylist()
        if isinstance(self.predictor, predictor.Predictor):
            return texts
        # An unknown time is NaN, which equals no other.
        columns = zip(items.ids.take(rows).to_pylist(), texts, times.tolist(), strict=True)
        return [{"item_id": name, "text": text, "timestamp": at} for name, text, at in columns]

    def _line(self, items: Items, request: Request, ranking: Ranking) -> dict[str, Any]:
        history, rows = _as_in_training(request.history)[-self.turns :], ranking.rows[: self.depth]
        return {
            "history": self._entries(items, history.items, history.times),
            "candidates": self._entries(items, rows, np.zeros(len(rows))),
        }

    def __call__(
        self, items: Items, requests: Sequence[Request], rankings: Sequence[Ranking]
    ) -> list[np.ndarray]:
        """Score the top `depth` of each ranking. A request without a history gets no scores."""
        scores = [np.zeros(0)] * len(requests)
        known = [
            at for at, request in enumerate(requests) if request.history and len(rankings[at].rows)
        ]
        for block in progress.blocks(len(known), BLOCK, "Reranking"):
            lines = (self._line(items, requests[at], rankings[at]) for at in known[block])
            answers = self.predictor.answer([self.predictor.parse(line) for line in lines])
            for at, answer in zip(known[block], answers, strict=True):
                scores[at] = np.array(answer["score"])
        return scores


def _standard(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / max(scores.std(), 1e-12)


def mix(ranking: Ranking, second: np.ndarray, share: float) -> Ranking:
    """Reorder the top that `second` scores, which gets `share` of the say. The rest stays."""
    if not (share and len(second)):
        return ranking
    top = (1 - share) * _standard(ranking.scores[: len(second)]) + share * _standard(second)
    scores = np.append(top, top.min() - np.arange(1, len(ranking.rows) - len(top) + 1))
    order = metrics.order_by_score(scores)
    return Ranking(ranking.rows[order], scores[order])
