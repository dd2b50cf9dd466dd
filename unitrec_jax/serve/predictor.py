"""Answers UniTRec's `predict` lines, and the same requests from Python."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from rankcore.data import request_checks
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.text.tokens import Tokenizer
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.readers import READERS
from unitrec_jax.model import recommender
from unitrec_jax.model.queries import Query
from unitrec_jax.rank import fusion


class Ranked(TypedDict):
    """One value per candidate, in the order given. A score that the model lacks is None."""

    score: list[float]
    discriminative: list[float] | None
    perplexity: list[float] | None


class Predictor:
    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self.config, self._tokenizer = config, workdir.backbone.tokenizer
        self.params = devices.replicate(workdir.load_weights(workdir.serving["weights"]))
        self.model = recommender.build(config, workdir.backbone)

    def parse(self, line: Any) -> Query:
        return parse(line, self.config, self._tokenizer)

    def answer(self, queries: Sequence[Query]) -> list[Ranked]:
        def listed(values: np.ndarray | None) -> list[float] | None:
            return None if values is None else values.tolist()

        return [
            Ranked(
                score=fusion.fuse(scores, self.config.model.fusion).tolist(),
                discriminative=listed(scores.discriminative),
                perplexity=listed(scores.perplexity),
            )
            for scores in (self.model.score(self.params, queries) if queries else [])
        ]


def parse(line: Any, config: UnitrecConfig, tokenizer: Tokenizer) -> Query:
    """Cleans and tokenizes a line's texts as those of the training data were."""
    request_checks.fields(line, "The line", "history", "candidates")
    clean = READERS[config.data.format].clean
    longest = max(config.model.history_tokens, config.model.candidate_tokens)

    def tokens(field: str, limit: int) -> list[np.ndarray]:
        texts = [
            clean(request_checks.text(t, f"Each entry of {field}"))
            for t in request_checks.sequence(line[field], field, limit)
        ]
        return [np.append(ids, tokenizer.end) for ids in tokenizer(texts, longest)]

    return Query(
        tokens("history", request_checks.MAX_HISTORY),
        tokens("candidates", request_checks.MAX_CANDIDATES),
    )


class UnitrecRanker:
    """A UniTRec workdir's model."""

    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self._predictor = Predictor(config, workdir)

    def rank(self, history: Sequence[str], candidates: Sequence[str]) -> Ranked:
        """Scores `candidates` for one history, which is oldest first."""
        return self.rank_many([(history, candidates)])[0]

    def rank_many(self, requests: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[Ranked]:
        """`rank` for many (history, candidates) pairs, in shared batches."""
        parsed = [self._predictor.parse({"history": h, "candidates": c}) for h, c in requests]
        return self._predictor.answer(parsed)
