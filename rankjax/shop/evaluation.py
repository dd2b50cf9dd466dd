"""Scores the blend beside each signal alone, overall and by how well an item is known."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rankcore.data.dataset import Dataset
from rankcore.data.schema import TEST, TRAIN, VALID
from rankcore.data.tasks import Task
from rankcore.evaluation import results, sections
from rankcore.evaluation.log_queries import LogQueries
from rankcore.evaluation.queries import MEASURES, EvalSet
from rankcore.retrieval.blend import Ranking, Weights
from rankcore.retrieval.rankings import by_each, by_one
from rankcore.retrieval.requests import Request
from rankcore.retrieval.retriever import Retriever
from rankcore.run.workdir import Workdir
from rankjax.shop.signals.trends import RecentPopularity

DEPTH, HEAD_SHARE = 50, 0.2
FILLER: dict[str, float] = {RecentPopularity.name: 1e-9}
Systems = dict[str, list[Ranking]]


def _ranked(retriever: Retriever, requests: Sequence[Request]) -> tuple[Systems, set[str]]:
    """Rank a block by the blend and by each signal alone, and name the signals that spoke.

    What is popular now fills a short list.
    """
    signals, found = retriever.catalogue.signals, list(retriever.candidates(requests))
    blends = [retriever.blend_for(each.request) for each in found]
    served = [
        each.proposed_by(retriever.consulted(each.request, blend))
        for each, blend in zip(found, blends, strict=True)
    ]
    speaks = {name for name in signals if any(each.scores[name].any() for each in found)}
    alone = {name: by_one(found, Weights(FILLER | {name: 1}), DEPTH) for name in speaks}
    silent = dict.fromkeys(signals, by_one(found, Weights(FILLER), DEPTH))
    return {results.MODEL: by_each(served, blends, DEPTH)} | silent | alone, speaks


def _rankings(retriever: Retriever, asked: EvalSet) -> Systems:
    """Return the rankings of the blend, and by its title those of each signal that ever spoke."""
    work = functools.partial(_ranked, retriever)
    blocks, speaks = zip(*retriever.by_block(work, asked.requests), strict=True)
    spoke, signals = set().union(*speaks), retriever.catalogue.signals
    titles = {results.MODEL: results.MODEL} | {n: s.title for n, s in signals.items() if n in spoke}
    return {title: [r for block in blocks for r in block[name]] for name, title in titles.items()}


def _kinds(dataset: Dataset) -> dict[str, np.ndarray]:
    """Flag each item by how often training saw it."""
    events = dataset.events
    counts = np.bincount(events.item[events.split == TRAIN], minlength=dataset.item_count)
    head = np.argsort(np.argsort(-counts, kind="stable")) < HEAD_SHARE * np.count_nonzero(counts)
    return {"head": head, "tail": ~head & (counts > 0), "new": counts == 0}


def _reach(
    asked: EvalSet, rankings: list[Ranking], kinds: dict[str, np.ndarray]
) -> dict[str, float]:
    """Return nDCG@10 on each kind of item, and the share of the items that any top ten shows."""
    ranks, reach = asked.ranks(rankings), {}
    for kind, flags in kinds.items():
        parts = (each[flags[wanted]] for each, wanted in zip(ranks, asked.relevant, strict=True))
        if values := [MEASURES["ndcg@10"](part) for part in parts if len(part)]:
            reach[kind] = float(np.mean(values))
    shown = np.unique(np.concatenate([ranking.rows[:10] for ranking in rankings]))
    return reach | {"coverage": len(shown) / len(kinds["new"])}


def summary(dataset: Dataset) -> str:
    events = dataset.events
    return (
        f"{dataset.item_count:,} items, {len(events.item):,} events, {len(events.users):,} users."
    )


def described(queries: LogQueries) -> dict[str, str]:
    """Describe the data and how it is scored, for the report."""
    return sections.protocol(queries.dataset, queries.settings) | {
        "Data": summary(queries.dataset),
        "Queries": "Each distinct request of a split. From a log: one item of each order, for its "
        "others; and each returning user's first visit, from their history. recommend_new leaves "
        "out what the user already had.",
        "Fitted on": "The signals on train, and the blend on valid, which thus scores high.",
    }


def evaluate(retriever: Retriever, queries: LogQueries, workdir: Workdir) -> results.Results:
    dataset, kinds, scored = queries.dataset, _kinds(queries.dataset), []
    for split, cap in [(VALID, queries.settings.evaluation.max_validation_requests), (TEST, None)]:
        for asked in queries.every_task(split, cap):
            systems = _rankings(retriever, asked)
            section = sections.section(dataset, asked, systems, workdir / "rankings")
            shown = systems if split == TEST else {}
            reach = {name: _reach(asked, rankings, kinds) for name, rankings in shown.items()}
            scored.append(dataclasses.replace(section, reach=reach))
    tested = {section.task for section in scored if section.split == "test"}
    notes = {"Served": workdir.serving["description"]} | described(queries)
    if untested := ", ".join(task.label for task in Task if task.label not in tested):
        notes[results.NOT_EVALUATED] = f"{untested}: the log has no held-out examples of them."
    found = results.Results(scored, notes)
    results.save(workdir, found)
    return found
