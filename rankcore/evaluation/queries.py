"""The queries of a split, and how a ranking of them is scored."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore.config.evaluation import Evaluation
from rankcore.data import sequences, tables
from rankcore.data.dataset import Dataset
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.evaluation import metrics
from rankcore.retrieval.base import Signal, looked_up
from rankcore.retrieval.blend import Blend, Candidates, Ranking
from rankcore.retrieval.requests import NO_HISTORY, NO_ROWS, UNKNOWN, Histories, Request

MEASURES: dict[str, metrics.Metric] = {
    "mrr@10": functools.partial(metrics.first_hit_mrr, k=10),
    "ndcg@10": functools.partial(metrics.ndcg, k=10),
    "recall@50": functools.partial(metrics.recall, k=50),
}


def _joined(lists: Sequence[np.ndarray]) -> Ragged:
    return Ragged.from_lengths(np.concatenate([NO_ROWS, *lists]), list(map(len, lists)))


def _codes(lists: Ragged) -> np.ndarray:
    """Number each pair of a query and a row. A row of -1, for an unknown item, stays apart."""
    return (sequences.owners(lists) << 32) + lists.values


@dataclasses.dataclass(frozen=True)
class QuerySettings:
    """The settings that decide which queries are asked."""

    tasks: tuple[str, ...]
    split_seed: int
    evaluation: Evaluation
    history: int  # The past events that a query brings, if it is one user's.


@dataclasses.dataclass(frozen=True)
class EvalSet:
    """The queries of one task and split."""

    split: int
    task: int
    names: list[str]
    requests: list[Request]
    events: list[np.ndarray]
    relevant: list[np.ndarray]
    title: str = ""  # Of queries that are derived from a log, and not its requests.
    gains: list[np.ndarray] = dataclasses.field(default_factory=list)  # Of `relevant`, if graded.

    @property
    def name(self) -> str:
        return self.title or Task(self.task).label

    def ranks(self, rankings: Sequence[Ranking]) -> list[np.ndarray]:
        """Return `metrics.ranks_of` each query, found for all of them at once."""
        wanted, shown = _joined(self.relevant), _joined([each.rows for each in rankings])
        codes, queries = _codes(shown), sequences.owners(shown)
        order = np.argsort(codes)
        places = np.arange(len(codes)) - shown.offsets[queries]
        ranks = looked_up(codes[order], places[order] + 1, _codes(wanted))
        return list(Ragged(np.where(ranks > 0, ranks, np.inf), wanted.offsets))

    def score(self, rankings: Sequence[Ranking]) -> metrics.PerQuery:
        values = metrics.per_query(MEASURES, self.ranks(rankings))
        return values | ({"ndcg@10": self.each_ndcg(rankings).tolist()} if self.gains else {})

    def ndcg(self, rankings: Sequence[Ranking]) -> float:
        """Return the mean nDCG@10, by which validation chooses."""
        return float(self.each_ndcg(rankings).mean())

    def ndcg_of(self, signal: Signal) -> float:
        """Return the mean nDCG@10 of one signal that needs no request vectors."""
        return self.ndcg([Ranking(p.rows, p.scores) for p in signal.propose(self.requests, 10)])

    def each_ndcg(self, rankings: Sequence[Ranking]) -> np.ndarray:
        if self.gains:
            pairs = zip(self.ranks(rankings), self.gains, strict=True)
            return np.array([metrics.graded_ndcg(ranks, gains, 10) for ranks, gains in pairs])
        return np.array([metrics.ndcg(ranks, 10) for ranks in self.ranks(rankings)])

    def take(self, places: Sequence[int] | np.ndarray) -> "EvalSet":
        """Return some of the queries."""
        lists = {name: each for name, each in vars(self).items() if each and isinstance(each, list)}
        taken: dict[str, Any] = {name: [each[at] for at in places] for name, each in lists.items()}
        return dataclasses.replace(self, **taken)

    def sample(self, count: int) -> "EvalSet":
        """Return at most `count` of the queries, always the same ones."""
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.requests))[:count]))

    def as_guests(self) -> "EvalSet":
        """Return the same queries without their users."""
        asked = [each._replace(user=UNKNOWN, history=NO_HISTORY) for each in self.requests]
        return dataclasses.replace(self, requests=asked)

    def quality(self, candidates: Sequence[Candidates], blend: Blend) -> float:
        return self.ndcg([each.rank(blend, 10) for each in candidates])


def _of_task(
    dataset: Dataset, settings: QuerySettings, split: int, task: int, limit: int | None
) -> EvalSet:
    events, rows, per_user = dataset.events, dataset.rows(split, task), settings.evaluation.per_user
    histories = Histories.of(dataset.items, events, per_user)
    columns = [events.request, *([events.user, np.nan_to_num(events.time)] if per_user else [])]
    distinct, query = np.unique(
        np.stack([c[rows] for c in columns], 1), axis=0, return_inverse=True
    )
    groups = Ragged.grouped(query.ravel(), rows, len(distinct))
    rng = np.random.default_rng([settings.split_seed, task])
    chosen = np.sort(rng.permutation(len(groups))[:limit])
    queries = EvalSet(split, task, [], [], [groups[number] for number in chosen], [])
    namesakes = tables.positions(dataset.query_ids, dataset.items.ids)
    for number, group in zip(chosen, queries.events, strict=True):
        entity, user = int(events.request[group[0]]), int(events.user[group[0]])
        text = dataset.texts[entity].as_py()
        request = Request(task, text, () if task == Task.SEARCH else (entity,))
        name = text if task == Task.SEARCH else dataset.items.ids[entity].as_py()
        relevant, firsts = np.unique(events.item[group], return_index=True)
        if len(dataset.query_ids):
            name = dataset.query_ids[entity - dataset.item_count].as_py()
            queries.gains.append(dataset.grades[group[firsts]])
            # In ArguAna and Quora a query is itself a document, under the same id.
            own = np.setdiff1d(namesakes[entity - dataset.item_count], np.append(relevant, -1))
            request = request._replace(barred=own) if settings.evaluation.exclude_self else request
        if per_user:
            history = histories.before(user, events.time[group[0]], settings.history)
            request, name = request._replace(user=user, history=history), f"{name}#{number}"
        queries.names.append(name)
        queries.requests.append(request)
        queries.relevant.append(relevant)
    return queries


def labelled(
    dataset: Dataset, settings: QuerySettings, split: int, cap: int | None = None
) -> list[EvalSet]:
    """Return the requests that the split's events make, with at most `cap` for each task."""
    options, found = settings.evaluation, []
    for task in sorted(map(Task.named, settings.tasks)):
        caps = (
            cap,
            options.max_requests,
            options.max_similar_requests if task == Task.SIMILAR else None,
        )
        if len(dataset.rows(split, task)):
            limit = min(filter(None, caps), default=None)
            found.append(_of_task(dataset, settings, split, task, limit))
    return found
