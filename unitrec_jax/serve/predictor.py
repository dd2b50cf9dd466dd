"""Answers UniTRec's `predict` lines, and the same requests from Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore.errors import UserError
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.serving import base
from rankcore.serving.schema import Hit, Scores, TextsLine
from rankcore.text.tokens import Tokenizer
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data import readers
from unitrec_jax.model.queries import Query
from unitrec_jax.rank import fusion
from unitrec_jax.rank.texts import Asked, Heads
from unitrec_jax.serve import next_item


class Predictor(base.Predictor):
    """Scores the candidates that each line brings."""

    schema = TextsLine

    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self.config, self._tokenizer = config, workdir.backbone.tokenizer
        self.params = devices.replicate(workdir.served_params())
        self._heads = Heads(config, workdir, workdir.serving.get("engine"))
        self._weights = workdir.serving.get("fusion", {})
        self.model = self._heads.model

    def warm(self) -> None:
        """Compile every shape that a request can meet."""
        self.model.warm(self.params)
        if self._heads.similarity:
            self._heads.similarity.encoder.warm()

    def read(self, line: TextsLine) -> Asked:
        return _asked(line, self.config, self._tokenizer)

    def respond(self, asked: Sequence[Asked]) -> list[Scores]:
        def listed(values: np.ndarray | None) -> list[float] | None:
            return None if values is None else values.tolist()

        return [
            Scores(
                score=fusion.fuse(scores, self.config.model.fusion, self._weights).tolist(),
                discriminative=listed(scores.discriminative),
                perplexity=listed(scores.perplexity),
            )
            for scores in self._heads(self.params, asked)
        ]


def _asked(line: TextsLine, config: UnitrecConfig, tokenizer: Tokenizer) -> Asked:
    longest = max(config.model.history_tokens, config.model.candidate_tokens)
    clean = readers.of(config.data).clean
    both = list(map(clean, line.history)), list(map(clean, line.candidates))
    tokens = ([np.append(ids, tokenizer.end) for ids in tokenizer(each, longest)] for each in both)
    return Asked(Query(*tokens), *both)


def parse(line: Any, config: UnitrecConfig, tokenizer: Tokenizer) -> Query:
    """Clean and tokenize a line's texts as those of the training data were."""
    return _asked(TextsLine.read(line), config, tokenizer).query


def open_predictor(
    config: UnitrecConfig, workdir: Workdir, evaluated: bool = False
) -> Predictor | next_item.Predictor:
    """Open the served model, or with `evaluated` the one that has seen no test event."""
    if config.model.architecture == "next_item":
        return next_item.Predictor(config, workdir, evaluated)
    return Predictor(config, workdir)


class UnitrecRanker:
    """A UniTRec workdir's model."""

    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self._predictor: Any = open_predictor(config, workdir)

    def warm(self) -> None:
        """Compile now what later calls would."""
        self._predictor.warm()

    def rank(self, history: Sequence[str], candidates: Sequence[str]) -> Scores:
        """Score `candidates` for one history, which is oldest first."""
        return self.rank_many([(history, candidates)])[0]

    def rank_many(self, requests: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[Scores]:
        """Do as `rank` does for many (history, candidates) pairs, in shared batches."""
        parsed = [self._predictor.parse({"history": h, "candidates": c}) for h, c in requests]
        return self._predictor.answer(parsed)

    def recommend(
        self, history: Sequence[Any] | None = None, *, user_id: str | None = None, k: int = 10
    ) -> list[Hit]:
        """Return the next-item model's best `k` items, for a history or a user of the log."""
        if not isinstance(self._predictor, next_item.Predictor):
            raise UserError(
                "Only the next-item model ranks a whole catalogue. Train unitrec_custom:next_item, "
                "or pass candidates to `rank`."
            )
        parsed = self._predictor.parse({"history": history, "user_id": user_id, "k": k})
        return self._predictor.answer([parsed])[0]["results"]
