"""All the scores that a workdir's text model gives to a history's candidates."""

from collections.abc import Sequence
from typing import NamedTuple

from rankcore.run.workdir import Workdir
from rankcore.runtime.devices import Params
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model import recommender
from unitrec_jax.model.queries import Query, Scores
from unitrec_jax.rank import similarity


class Asked(NamedTuple):
    query: Query
    history: Sequence[str]  # The query's texts, for a model with another tokenizer.
    candidates: Sequence[str]


class Heads:
    def __init__(self, config: UnitrecConfig, workdir: Workdir) -> None:
        self.model, held = (
            recommender.build(config, workdir.backbone),
            similarity.held(workdir.path),
        )
        self.similarity = similarity.Similarity(config, workdir.path) if held else None

    def __call__(self, params: Params, asked: Sequence[Asked]) -> list[Scores]:
        scores = self.model.score(params, [each.query for each in asked]) if asked else []
        if not (self.similarity and asked):
            return scores
        cosines = self.similarity([(each.history, each.candidates) for each in asked])
        return [s._replace(similarity=c) for s, c in zip(scores, cosines, strict=True)]
