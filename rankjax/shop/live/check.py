"""Decides whether a new model of a shop may take the place of the one that is served.

A served model has been refitted on its whole log, so each stands in as it was evaluated. They are
asked the same queries, made of the held-out events that neither has been trained on. Those come
from both logs, or a model of a spoilt export would be judged only by that export.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rankcore.data import tables
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TEST, TRAIN, Items
from rankcore.evaluation.comparison import Comparison
from rankcore.evaluation.log_queries import LogQueries
from rankcore.evaluation.queries import EvalSet
from rankcore.retrieval import patches
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.requests import UNKNOWN, Request
from rankcore.retrieval.retriever import Retriever
from rankcore.run import indexes
from rankcore.serving.events.received import Received
from rankcore.serving.predictor import CataloguePredictor
from rankjax.shop import pipeline, request_vectors
from rankjax.shop.config import ShopConfig
from rankjax.shop.live import log
from rankjax.shop.signals import table

QUERIES = 500  # Of each kind and log, at most.


class Contender(NamedTuple):
    """A model as it was evaluated, and its log."""

    retriever: Retriever
    queries: LogQueries

    @classmethod
    def of(cls, predictor: CataloguePredictor) -> Self:
        workdir = predictor.workdir
        evaluated = indexes.load(workdir, 0, table.KINDS)
        encoder = request_vectors.remembering(predictor.retriever.encoder, workdir)
        retriever = dataclasses.replace(predictor.retriever, encoder=encoder, catalogue=evaluated)
        return cls(retriever, pipeline.stored_queries(workdir.config(ShopConfig), workdir))


class Trial(NamedTuple):
    """Both models on one kind of query."""

    name: str
    served: float  # Its nDCG@10.
    comparison: Comparison


class Verdict(NamedTuple):
    trials: list[Trial]

    @property
    def lost(self) -> list[Trial]:
        """The trials in which the new model is significantly worse."""
        return [each for each in self.trials if each.comparison.worse_among(len(self.trials))]

    def __str__(self) -> str:
        lines = [
            f"  {name}, {found.queries:,} queries: {served:.3f} -> {served + found.gain:.3f} "
            f"(standard error {found.error:.3f}){', worse' * (trial in self.lost)}"
            for trial in self.trials
            for name, served, found in [trial]
        ]
        title = "nDCG@10 of the served and the new model, on events that neither was trained on:"
        return "\n".join([title, *lines]) if lines else "No event is new to both models."


def _event_numbers(own: Dataset, other: Dataset) -> list[np.ndarray]:
    """Number the events of two logs, so that those of one user, item and time share a number.

    The request stands in for a time that is missing.
    """

    def both(ours: np.ndarray, theirs: np.ndarray, names: pa.Array, others: pa.Array) -> np.ndarray:
        """Join two columns as rows of our `names`, with -1 for none and -2 for one that we lack."""
        rows = tables.positions(others, names)
        return np.concatenate([ours, np.append(np.where(rows < 0, -2, rows), -1)[theirs]])

    def ranks(values: np.ndarray) -> np.ndarray:
        return np.unique(values, return_inverse=True)[1]

    ours, theirs = own.events, other.events
    user = both(ours.user, theirs.user, ours.users, theirs.users)
    item = both(ours.item, theirs.item, own.items.ids, other.items.ids)
    request = both(ours.request, theirs.request, own.texts, other.texts)
    time = np.concatenate([ours.time, theirs.time])
    choice = ranks(tables.pair_codes(user, ranks(item)))
    numbers = tables.pair_codes(choice, ranks(np.where(np.isnan(time), request, time)))
    return np.split(numbers, [len(ours.item)])


def _unseen(own: Dataset, other: Dataset) -> Dataset:
    """Leave in `test` only the events that the other model was not trained on either."""
    ours, theirs = _event_numbers(own, other)
    held_out = (own.events.split == TEST) & ~np.isin(ours, theirs[other.events.split != TEST])
    split = np.where(held_out, TEST, TRAIN).astype(np.int8)
    return dataclasses.replace(own, events=dataclasses.replace(own.events, split=split))


def _same_tests(first: Dataset, second: Dataset) -> bool:
    ours, theirs = _event_numbers(first, second)
    tested = ours[first.events.split == TEST], theirs[second.events.split == TEST]
    return not len(np.setxor1d(*tested))


def _scores(retriever: Retriever, asked: EvalSet, ids: pa.Array) -> np.ndarray:
    """Score a model on queries whose rows are those of another catalogue, which has `ids`."""
    own = retriever.catalogue.items.ids
    there, back = tables.positions(ids, own), tables.positions(own, ids)
    back = np.where(back < 0, len(ids) + np.arange(len(own)), back)

    def moved(request: Request) -> Request:
        history = dataclasses.replace(request.history, items=there[request.history.items])
        items, barred = there[list(request.items)], there[request.barred]
        return request._replace(
            items=tuple(items[items >= 0].tolist()),
            user=UNKNOWN,
            history=history[history.items >= 0],
            barred=barred[barred >= 0],
        )

    rankings = retriever.rank(list(map(moved, asked.requests)), 10)
    return asked.each_ndcg([Ranking(back[rows], scores) for rows, scores in rankings])


def _trials(old: Contender, new: Contender, dataset: Dataset, source: str) -> Iterator[Trial]:
    for asked in dataclasses.replace(old.queries, dataset=dataset).every_task(TEST, QUERIES):
        served, challenger = (_scores(c.retriever, asked, dataset.items.ids) for c in (old, new))
        yield Trial(f"{asked.name}{source}", served.mean(), Comparison.of(served, challenger))


def verdict(served: CataloguePredictor, new: CataloguePredictor, latest: Received) -> Verdict:
    """Compare two shops. `latest` are events since the served one's log, which join its tests."""
    old, challenger = Contender.of(served), Contender.of(new)
    own, theirs, items = old.queries.dataset, challenger.queries.dataset, served.catalogue.items
    ids, texts = patches.whole(items.ids), patches.whole(items.texts)
    events = log.with_received(own, latest, ids, TEST)
    own = dataclasses.replace(own, items=Items(ids, texts), events=events, source=events.user)
    first, second = _unseen(own, theirs), _unseen(theirs, own)
    logs = {" in the served log": first, " in the new log": second}
    logs = {"": first} if _same_tests(first, second) else logs
    return Verdict([t for name, each in logs.items() for t in _trials(old, challenger, each, name)])
