"""Answers UniTRec's `predict` lines, and the same requests from Python."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from rankcore import devices, limits
from rankcore.tokens import Tokenizer
from rankcore.workdir import Workdir
from unitrec_jax import fusion, model
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.queries import Query
from unitrec_jax.readers import READERS


class Ranked(TypedDict):
    """One value per candidate, in the order given. A score that the model lacks is None."""

    score: list[float]
    discriminative: list[float] | None
    perplexity: list[float] | None


class Predictor:
    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self.config, self._tokenizer = config, workdir.backbone.tokenizer
        self.params = devices.replicate(workdir.load_weights(workdir.serving["weights"]))
        self.model = model.build(config, workdir.backbone)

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
    limits.fields(line, "The line", "history", "candidates")
    clean = READERS[config.data.format].clean
    longest = max(config.model.history_tokens, config.model.candidate_tokens)

    def tokens(field: str, limit: int) -> list[np.ndarray]:
        texts = [
            clean(limits.text(t, f"Each entry of {field}"))
            for t in limits.sequence(line[field], field, limit)
        ]
        return [np.append(ids, tokenizer.end) for ids in tokenizer(texts, longest)]

    return Query(tokens("history", limits.MAX_HISTORY), tokens("candidates", limits.MAX_CANDIDATES))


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
