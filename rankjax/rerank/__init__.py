"""Both models together: UIA or a shop retrieves, and UniTRec reorders the top for a history."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from rankcore.config import RunConfig
from rankcore.data.schema import TEST
from rankcore.errors import UserError
from rankcore.evaluation import results, sections
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.requests import Request
from rankcore.retrieval.retriever import Retriever
from rankcore.run import relatives
from rankcore.run.workdir import Workdir
from rankcore.serving.predictor import CataloguePredictor
from rankjax.rerank import weighing
from rankjax.rerank.first import FIRST_STAGES, kind_for
from rankjax.rerank.second import Reranker, mix

__all__ = ["FIRST_STAGES", "Reranker", "evaluate", "kind_for", "predictor"]


@dataclasses.dataclass(frozen=True)
class _LastStage:
    """Mixes the reranker's scores into each kind of request, by its share."""

    reranker: Reranker
    shares: Mapping[str, float]

    @property
    def depth(self) -> int:
        return self.reranker.depth

    def __call__(
        self, retriever: Retriever, requests: Sequence[Request], rankings: Sequence[Ranking]
    ) -> list[Ranking]:
        shares = [self.shares.get(retriever.kind_of(each), 0) for each in requests]
        wanted, mixed = [at for at, share in enumerate(shares) if share], list(rankings)
        asked = [requests[at] for at in wanted], [rankings[at] for at in wanted]
        for at, scores in zip(
            wanted, self.reranker(retriever.catalogue.items, *asked), strict=True
        ):
            mixed[at] = mix(rankings[at], scores, shares[at])
        return mixed

    def warm(self) -> None:
        if any(self.shares.values()):
            self.reranker.predictor.warm()


def predictor(config: RunConfig, workdir: Workdir, reranker: Reranker) -> CataloguePredictor:
    """Open the first stage's workdir, with `reranker` as its last stage."""
    first = kind_for(workdir).predictor(config, workdir)
    relatives.note(workdir.home, reranker.workdir.path)
    can = dataclasses.replace(first.can, history=max(first.can.history, reranker.turns))
    last_stage = _LastStage(reranker, weighing.shares(config, workdir, reranker))
    return dataclasses.replace(first, can=can, last_stage=last_stage)


def evaluate(config: Any, workdir: Workdir, reranker: Reranker, output: Workdir) -> results.Results:
    """Score both stages on the test events, each query with the history before it."""
    first, reranker = kind_for(workdir)(config, workdir, reranker.turns), reranker.before_refit()
    tasks, left_out = weighing.unseen(first, reranker, TEST, config.evaluation.max_requests)
    if not tasks:
        raise UserError(
            f"No test event is left that the reranker was not trained on. Train it on this split, "
            f"with --config.data.path={workdir.path}."
        )
    shares, scored_sections = weighing.shares(config, workdir, reranker), []
    for queries in tasks:
        systems = first.systems(queries)
        retrieved = systems.pop(results.MODEL)
        scored = reranker(first.dataset.items, queries.requests, retrieved)
        mixed = {
            name: [mix(*each, share) for each in zip(retrieved, scored, strict=True)]
            for name, share in [(results.MODEL, shares[queries.name]), ("Reranker's order", 1)]
        }
        systems = mixed | {f"{first.title} alone": retrieved} | systems
        scored_sections.append(
            sections.section(first.dataset, queries, systems, output / "rankings")
        )
    said = ", ".join(f"{shares[each.name]:.0%} in {each.name}" for each in tasks)
    described = {
        "Served": f"{workdir.serving['description']}; in the top {reranker.depth}, "
        f"the reranker's share of the score is {said}",
        "Left out": f"{left_out:,} test queries on whose events the reranker was trained",
    }
    found = results.Results(scored_sections, described | first.described())
    results.save(output, found)
    return found
