"""UIA's evaluation protocol: the queries of a split, their scores, and the leak audit."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore.data.ragged import Ragged
from rankcore.data.schema import SEARCH, SIMILAR, SPLITS, TASKS, TEST, TRAIN, VALID
from rankcore.data.splits import pair_codes
from rankcore.evaluation import metrics, results, trec
from rankcore.io import files
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from uia_jax.config import UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.data.requests import UNKNOWN, Request, Timeline
from uia_jax.rank import blending
from uia_jax.rank.blending import Ranking
from uia_jax.rank.retrieval import Retriever

DEPTH = 100
MEASURES: dict[str, metrics.Metric] = {
    "mrr@10": functools.partial(metrics.first_hit_mrr, k=10),
    "ndcg@10": functools.partial(metrics.ndcg, k=10),
    "recall@50": functools.partial(metrics.recall, k=50),
}


@dataclasses.dataclass(frozen=True)
class Judged:
    """The queries of one task and split."""

    split: int
    task: int
    names: list[str]
    requests: list[Request]
    events: list[np.ndarray]
    relevant: list[np.ndarray]

    def ranks(self, rankings: Sequence[Ranking]) -> list[np.ndarray]:
        return [
            metrics.ranks_of(wanted, r.rows)
            for wanted, r in zip(self.relevant, rankings, strict=True)
        ]

    def score(self, rankings: Sequence[Ranking]) -> metrics.PerQuery:
        return metrics.per_query(MEASURES, self.ranks(rankings))


def per_user(config: UiaConfig) -> bool:
    return config.evaluation.per_user or config.personalization.enabled


def _judged(
    dataset: Dataset, config: UiaConfig, split: int, task: int, limit: int | None, turns: int
) -> Judged:
    events = dataset.events
    rows = dataset.rows(split, task)
    timeline = Timeline(dataset)
    columns = [
        events.request,
        *([events.user, np.nan_to_num(events.time)] if per_user(config) else []),
    ]
    distinct, query = np.unique(
        np.stack([c[rows] for c in columns], 1), axis=0, return_inverse=True
    )
    groups = Ragged.grouped(query.ravel(), rows, len(distinct))
    chosen = np.sort(
        np.random.default_rng([config.data.split_seed, task]).permutation(len(groups))[:limit]
    )
    judged = Judged(split, task, [], [], [groups[number] for number in chosen], [])
    for number, group in zip(chosen, judged.events, strict=True):
        entity = int(events.request[group[0]])
        user = int(events.user[group[0]])
        time = events.time[group[0]]
        text = dataset.texts[entity].as_py()
        request = Request(task, text, dataset.tokens[entity], UNKNOWN if task == SEARCH else entity)
        name = text if task == SEARCH else dataset.items.ids[entity].as_py()
        if per_user(config):
            history = timeline.history(user, time, turns)
            request, name = request._replace(user=user, history=history), f"{name}#{number}"
        judged.names.append(name)
        judged.requests.append(request)
        judged.relevant.append(np.unique(events.item[group]))
    return judged


def judged(
    dataset: Dataset, config: UiaConfig, split: int, cap: int | None = None, history: int = 0
) -> list[Judged]:
    """The configured tasks that have requests in the split, with at most `cap` queries each."""
    options, found = config.evaluation, []
    turns = history or config.personalization.history
    for task in sorted(map(TASKS.index, config.data.tasks)):
        caps = cap, options.max_requests, options.max_similar_requests if task == SIMILAR else None
        if len(dataset.rows(split, task)):
            limit = min(filter(None, caps), default=None)
            found.append(_judged(dataset, config, split, task, limit, turns))
    return found


def validation_score(retriever: Retriever, tasks: Sequence[Judged]) -> float:
    """nDCG@10, averaged over queries and then over tasks."""
    scores = [each.score(retriever.rank(each.requests, 10))["ndcg@10"] for each in tasks]
    return float(np.mean([np.mean(values) for values in scores]))


def seen_in_training(dataset: Dataset, queries: Judged) -> dict[str, np.ndarray]:
    """For each pair of `queries`, which of its parts the training split has."""
    events, training = dataset.events, dataset.events.split == TRAIN
    requests, items = dataset.pairs(TRAIN, queries.task)
    trained = pair_codes(requests, items)
    sizes = [len(wanted) for wanted in queries.relevant]
    asked = np.repeat([events.request[group[0]] for group in queries.events], sizes)
    wanted = np.concatenate(queries.relevant)
    seen = {
        "request": np.isin(asked, requests),
        "target": np.isin(wanted, items),
        "pair": np.isin(pair_codes(asked, wanted), trained),
        "reverse pair": np.isin(pair_codes(wanted, asked), trained),
    }
    if (dataset.source >= 0).any():
        shared = np.isin(dataset.source, dataset.source[training]) & (dataset.source >= 0)
        pairs = zip(queries.relevant, queries.events, strict=True)
        seen["source"] = np.concatenate([np.isin(w, events.item[g[shared[g]]]) for w, g in pairs])
    return seen


def section(
    dataset: Dataset, queries: Judged, systems: dict[str, list[Ranking]], folder: files.Path
) -> results.Section:
    """Scores each system, and writes the TREC files of the first."""
    rankings, items = systems[results.MODEL], dataset.items
    stem = f"{SPLITS[queries.split]}.{TASKS[queries.task]}"
    answers = [
        (name, items.ids.take(rows).to_pylist())
        for name, rows in zip(queries.names, queries.relevant, strict=True)
    ]
    trec.write_qrels(folder / f"{stem}.qrels", answers)
    ranked = zip(queries.names, rankings, strict=True)
    trec.write_run(
        folder / f"{stem}.run",
        ((n, items.ids.take(r.rows).to_pylist(), r.scores) for n, r in ranked),
    )
    scores = {name: queries.score(ranked) for name, ranked in systems.items()}

    def describe(query: int) -> dict[str, Any]:
        wanted, shown = queries.relevant[query], rankings[query].rows[: results.RESULTS_SHOWN]
        return {
            "request": queries.requests[query].text,
            "wanted": items.texts.take(wanted[: results.RESULTS_SHOWN]).to_pylist(),
            "results": [(items.texts[row].as_py(), row in wanted) for row in shown.tolist()],
        }

    return results.Section(
        SPLITS[queries.split],
        TASKS[queries.task],
        files.digest(answers),
        scores,
        results.audit(seen_in_training(dataset, queries), queries.ranks(rankings), MEASURES),
        results.examples(scores[results.MODEL]["ndcg@10"], describe),
    )


def rank_with_baselines(retriever: Retriever, queries: Judged) -> dict[str, list[Ranking]]:
    systems: dict[str, list[Ranking]] = {results.MODEL: []}
    baselines = {"BM25": blending.BM25_ALONE, "Popularity": blending.POPULARITY_ALONE}
    candidates = retriever.candidates(queries.requests)
    for request, found in zip(queries.requests, candidates, strict=True):
        served = retriever.blend_for(request)
        parts = {
            "Model, without popularity": served._replace(popularity=0),
            "Model, unblended": blending.TOWERS_ALONE,
        }
        blends = {results.MODEL: served, **(parts if retriever.blends else {}), **baselines}
        for name, blend in blends.items():
            rows, scores = found.rank(blend, DEPTH)
            scored = scores > 0 if name == "BM25" else slice(None)
            systems.setdefault(name, []).append(Ranking(rows[scored], scores[scored]))
    if retriever.personal:
        plain = dataclasses.replace(retriever, personal=None)
        systems["Model, not personalized"] = plain.rank(queries.requests, DEPTH)
    return systems


def protocol(dataset: Dataset, config: UiaConfig) -> dict[str, str]:
    counts = [
        f"{name} {sum(len(dataset.pairs(s, task)[0]) for s in range(3)):,}"
        for task, name in enumerate(TASKS)
    ]
    left_out = "; ".join(f"{count:,} {reason}" for reason, count in dataset.dropped.items())
    query = "request of one user at one time" if per_user(config) else "request"
    return {
        "Data": f"{dataset.item_count:,} items. Pairs before capping: {', '.join(counts)}.",
        "Left out": left_out or "nothing",
        "Split": dataset.split_by,
        "Queries": f"Each distinct {query} in a split; its items there are the relevant ones.",
        "Pool": "The whole catalogue, searched exactly.",
        "Filtering": "An item is removed from its own results."
        if config.evaluation.exclude_self
        else "None.",
        "Metrics": "mrr@10: reciprocal rank of the first hit. ndcg@10: binary gains, "
        "log2 discount. "
        "recall@50: hits over all relevant items. Ties go to the earlier catalogue row.",
    }


def evaluate(retriever: Retriever, dataset: Dataset, workdir: Workdir) -> results.Results:
    config, sections = retriever.encoder.config, []
    for split in (VALID, TEST):
        tasks = judged(dataset, config, split)
        for name in sorted(set(config.data.tasks) - {TASKS[each.task] for each in tasks}):
            progress.say(f"Skipping {name} on {SPLITS[split]}: it has no requests there.")
        sections += [
            section(dataset, q, rank_with_baselines(retriever, q), workdir / "rankings")
            for q in tasks
        ]
    served = {"Served": workdir.serving["description"]}
    found = results.Results(
        sections,
        served | protocol(dataset, config),
        "ESCI" if config.data.format == "esci" else None,
    )
    results.save(workdir, found)
    return found
