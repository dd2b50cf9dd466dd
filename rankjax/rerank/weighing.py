"""Chooses on `valid` how much say the reranker gets in each task, which may be none."""

import contextlib
from collections.abc import Sequence

import numpy as np

from rankcore.config import RunConfig
from rankcore.data import sequences
from rankcore.data.schema import VALID
from rankcore.errors import UserError
from rankcore.evaluation.comparison import Comparison, held_out
from rankcore.evaluation.queries import EvalSet
from rankcore.io import files, records
from rankcore.retrieval.blend import Ranking
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankjax.rerank.first import FirstStage, kind_for
from rankjax.rerank.second import Reranker, mix
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.corpus import Corpus

SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0)


def _trained_on(first: FirstStage, second: Workdir) -> np.ndarray:
    """Flag the first stage's events that were targets of the reranker's training."""
    events, ids = first.dataset.events, first.dataset.items.ids
    if second.imported:
        return np.zeros(len(events.item), bool)
    corpus = records.load(second / preparation.STAGE, Corpus)
    ours = [events.users.take(events.user.clip(0)), ids.take(events.item)]
    # With times, a later choice of the same item is another event.
    ours += [events.time] if len(corpus.train.events) else []
    targets: set[tuple[object, ...]] = set()
    for part in (corpus.train, corpus.valid)[: 1 + second.config(UnitrecConfig).trains_on_valid]:
        users = part.users.take(sequences.owners(part.clicks))
        theirs = users, corpus.names.take(part.clicks.values), corpus.log.times[part.events]
        targets |= set(zip(*(column.tolist() for column in theirs[: len(ours)]), strict=True))
    keys = zip(*(column.tolist() for column in ours), strict=True)
    return np.array([key in targets for key in keys]) & (events.user >= 0)


def unseen(
    first: FirstStage, reranker: Reranker, split: int, limit: int | None
) -> tuple[list[EvalSet], int]:
    """Return up to `limit` queries a task that the reranker never saw, and how many it did."""
    trained, tasks, left_out = _trained_on(first, reranker.workdir), [], 0
    for queries in first.queries(split):
        fresh = [at for at, events in enumerate(queries.events) if not trained[events].any()]
        left_out += len(queries.events) - len(fresh)
        if kept := sorted(np.random.default_rng(0).permutation(fresh)[:limit].tolist()):
            tasks.append(queries.take(kept))
    return tasks, left_out


def best_share(
    queries: EvalSet, rankings: Sequence[Ranking], second: Sequence[np.ndarray]
) -> float:
    """Return the best share if it clearly helps on queries that did not choose it, or else 0."""

    def ndcg(share: float) -> np.ndarray:
        return queries.each_ndcg([mix(*each, share) for each in zip(rankings, second, strict=True)])

    if len(rankings) < 2:
        return 0.0
    scores = np.stack([ndcg(share) for share in SHARES])

    def choose(places: np.ndarray) -> int:
        return int(scores[:, places].mean(1).argmax())

    mixed = held_out(len(rankings), choose, lambda chosen, places: scores[chosen, places])
    helps = Comparison.of(ndcg(0), mixed).significantly_better
    return SHARES[choose(np.arange(len(rankings)))] if helps else 0.0


def _choose(first: FirstStage, reranker: Reranker) -> dict[str, float]:
    chosen = dict.fromkeys(first.kinds, 0.0)
    limit = reranker.config.evaluation.max_validation_queries
    for queries in unseen(first, reranker, VALID, limit)[0]:
        rankings = first.retriever.rank(queries.requests, max(10, reranker.depth))
        second = reranker(first.dataset.items, queries.requests, rankings)
        chosen[queries.name] = best_share(queries, rankings, second)
    return chosen


def shares(config: RunConfig, workdir: Workdir, reranker: Reranker) -> dict[str, float]:
    """Return the shares, which the pair's first use chooses and the first workdir keeps."""
    second, kind = reranker.workdir, kind_for(workdir)
    key = workdir.serving["description"], second.record, second.serving, reranker.depth
    path = workdir / f"rerankers/{files.digest(key)}.json"
    if files.exists(path):
        chosen = files.read_json(path)
    else:
        try:
            first = kind(config, workdir, reranker.turns)
        except UserError as error:
            progress.say(f"The reranker is not used, since nothing shows that it helps. {error}")
            return dict.fromkeys(kind.kinds, 0.0)
        chosen = _choose(first, reranker.before_refit())
        with contextlib.suppress(OSError):  # A read-only workdir serves too.
            files.write_json(path, chosen)
    said = ", ".join(f"{name} {share:.0%}" for name, share in chosen.items())
    progress.say(f"The reranker's share of the score, as chosen on valid: {said}.")
    return chosen
