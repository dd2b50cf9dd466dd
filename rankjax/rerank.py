"""Both models together: UIA retrieves, and UniTRec reorders the top for one user's history."""

import dataclasses
from collections.abc import Sequence

import numpy as np

import uia_jax.serve.predictor
import unitrec_jax.serve.predictor
from rankcore import config as configs
from rankcore.data.schema import TEST, Items
from rankcore.errors import UserError
from rankcore.evaluation import metrics, results
from rankcore.io import records
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.signals.blend import Ranking
from rankcore.signals.requests import Request, timed
from uia_jax.config import UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.evaluation import protocol
from uia_jax.evaluation.queries import Judging, judged
from uia_jax.serve import serving
from unitrec_jax.config import UnitrecConfig

BLOCK = 32


class Reranker:
    def __init__(self, workdir: Workdir, config: UnitrecConfig, depth: int) -> None:
        self._predictor, self.depth = unitrec_jax.serve.predictor.Predictor(config, workdir), depth
        self.turns = config.data.max_turns

    def __call__(
        self, items: Items, requests: Sequence[Request], rankings: Sequence[Ranking]
    ) -> list[Ranking]:
        """A request without history keeps its ranking. Below `depth` the order stays too."""
        reranked = list(rankings)
        known = [
            at for at, request in enumerate(requests) if request.history and len(rankings[at].rows)
        ]
        for block in progress.blocks(len(known), BLOCK, "Reranking"):
            lines = [
                {
                    "history": items.texts.take(requests[at].history.items).to_pylist(),
                    "candidates": items.texts.take(rankings[at].rows[: self.depth]).to_pylist(),
                }
                for at in known[block]
            ]
            answers = self._predictor.answer([self._predictor.parse(line) for line in lines])
            for at, answer in zip(known[block], answers, strict=True):
                rows, top = rankings[at].rows, np.array(answer["score"])
                # The two models' scores have no common scale, so the rest just counts down.
                scores = np.append(top, top.min() - np.arange(1, len(rows) - len(top) + 1))
                order = metrics.order_by_score(scores)
                reranked[at] = Ranking(rows[order], scores[order])
        return reranked


class Predictor(uia_jax.serve.predictor.Predictor):
    def __init__(self, config: UiaConfig, workdir: Workdir, reranker: Reranker) -> None:
        super().__init__(config, workdir, reranker.turns)
        self._reranker = reranker

    def rank(self, requests: Sequence[Request], k: int) -> list[Ranking]:
        retrieved = super().rank(requests, max(k, self._reranker.depth))
        reranked = self._reranker(self.retriever.catalogue.items, requests, retrieved)
        return [Ranking(rows[:k], scores[:k]) for rows, scores in reranked]


def evaluate(
    config: UiaConfig, workdir: Workdir, reranker: Reranker, output: Workdir
) -> results.Results:
    """On the test events, each a query of its own with the history before it."""
    if workdir.imported:
        raise UserError("Evaluating a reranker needs a UIA workdir that was run on the events.")
    dataset = records.load(workdir / preparation.STAGE, Dataset)
    if not timed(dataset.events).any():
        raise UserError("Evaluating a reranker needs events with a user_id and a timestamp.")
    retriever, sections = serving.load(config, workdir, generation=0), []
    by_user = Judging.of(configs.override(config, {"evaluation.per_user": True}))
    by_user = dataclasses.replace(by_user, history=max(reranker.turns, by_user.history))
    for queries in judged(dataset, by_user, TEST):
        systems = protocol.rank_with_baselines(retriever, queries)
        retrieved = systems.pop(results.MODEL)
        reranked = reranker(dataset.items, queries.requests, retrieved)
        systems = {results.MODEL: reranked, "UIA alone": retrieved, **systems}
        sections.append(protocol.section(dataset, queries, systems, output / "rankings"))
    served = {
        "Served": f"{workdir.serving['description']}; top {reranker.depth} reordered by UniTRec"
    }
    found = results.Results(sections, served | protocol.protocol(dataset, by_user))
    results.save(output, found)
    return found
