"""Every signal that a shop uses, and how each is fitted."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rankcore.data.tasks import Task
from rankcore.errors import unknown
from rankcore.retrieval.base import Needs, Signal, TrainingData, by_name
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.query_clicks import LexicalQueryClicks, QueryClicks, SemanticQueryClicks
from rankcore.runtime import allocator, background, rehearsal
from rankjax.shop.adapters import joint, next_item, task_embedding
from rankjax.shop.config import ShopConfig
from rankjax.shop.signals import bigrams, buy_again, cooccurrence, demand, learned_terms, trends
from rankjax.shop.signals.backtested import basket_model, next_order_model
from rankjax.shop.signals.backtested.fitting import Recipe
from rankjax.shop.stage import ModelTrainer, Stage

SEARCH, SIMILAR, COMPLEMENT, RECOMMEND = Task
Counted = background.Jobs[ModelTrainer | None]  # By a signal's kind, and whether it is refitted.


@dataclasses.dataclass(frozen=True)
class Row:
    """A signal's line in the table."""

    kind: type[Signal]
    # Its weight in the tasks that have too few labels to learn a blend from.
    prior: Mapping[Task, float] = dataclasses.field(default_factory=dict)
    trainer: ModelTrainer | None = None  # Without either, the signal's own `fit` is called.
    backtested: Recipe | None = None
    extra: bool = False  # It is only fitted if `extra_signals` names it.

    def fit(self, stage: Stage) -> Signal | None:
        kind: Any = self.kind
        if self.trainer:
            return self.trainer(stage)
        return kind.fit(stage.pairs if kind.needs == Needs.PAIRS else stage.log)


TABLE = (
    Row(task_embedding.TaskEmbedding, trainer=task_embedding.train),
    Row(joint.Joint, trainer=joint.train),
    Row(Dense, {SEARCH: 1, SIMILAR: 1, COMPLEMENT: 0.2, RECOMMEND: 0.05}),
    Row(Bm25, {SEARCH: 0.4, SIMILAR: 0.4, COMPLEMENT: 0.05}),
    # With less, the text's vector reshuffles a search's matches at each letter that is typed.
    Row(demand.Demand, {SEARCH: 12, SIMILAR: 0.1}),
    Row(bigrams.Bm25Bigrams),
    Row(learned_terms.LearnedTerms),
    Row(QueryClicks, {SEARCH: 0.5, SIMILAR: 0.5, COMPLEMENT: 0.5}),
    Row(SemanticQueryClicks),
    Row(LexicalQueryClicks),
    Row(cooccurrence.BoughtTogether, {COMPLEMENT: 1}),
    Row(cooccurrence.BoughtNext, {RECOMMEND: 1}),
    Row(cooccurrence.UserEase, {RECOMMEND: 1}),
    Row(basket_model.BasketModel, backtested=basket_model.RECIPE),
    Row(next_order_model.NextOrderModel, backtested=next_order_model.RECIPE),
    Row(buy_again.BuyAgain, {RECOMMEND: 1}),
    Row(Popularity),
    Row(trends.RecentPopularity, {RECOMMEND: 0.1}),
    Row(trends.Trend),
    # Others do the work of these, but stored workdirs have them.
    Row(next_item.NextItem, trainer=next_item.train, extra=True),
    Row(cooccurrence.VisitEase, extra=True),
    Row(buy_again.RepurchaseRate, extra=True),
    Row(buy_again.SkippedLastOrder, extra=True),
)
KINDS = by_name(*(row.kind for row in TABLE))
# The titles of those that only count or compare, and so serve a report as simple rivals.
SIMPLE = [
    row.kind.title
    for row in TABLE
    if not (row.trainer or row.backtested or row.kind is learned_terms.LearnedTerms)
]


def prior(task: int, present: Collection[str]) -> dict[str, float]:
    """Return a task's fixed weights for the signals that are `present`."""
    rows = (row for row in TABLE if task in row.prior and row.kind.name in present)
    return {row.kind.name: row.prior[Task(task)] for row in rows}


def chosen(config: ShopConfig) -> list[Row]:
    """Return the rows that a run fits, or raise UserError for an unknown extra signal."""
    for name in config.extra_signals:
        if name not in KINDS:
            raise unknown("signal", name, KINDS, "extra_signals")
    return [row for row in TABLE if not row.extra or row.kind.name in config.extra_signals]


@contextlib.contextmanager
def counting(stage: Stage, refit: Stage | None) -> Iterator[Counted]:
    """Count for the backtested signals, and then for their refit, beside the other work.

    That starts with the joint model's first logged step, since it first times steps for its budget.
    """
    recipes = {row.kind: row.backtested for row in chosen(stage.config) if row.backtested}
    too_few = set()

    def count(kind: type[Signal], log: TrainingData, refits: bool) -> ModelTrainer | None:
        # No blend has a use for a network that there was too little to train.
        if kind in too_few or not (trainer := recipes[kind].count(log, refits)):
            too_few.add(kind)
            return None
        return trainer

    logs = {False: stage.log} | ({True: refit.log} if refit else {})
    jobs = Counted(
        {
            (kind, refits): functools.partial(count, kind, log, refits)
            for refits, log in logs.items()
            for kind in recipes
        }
    )
    phases = {*joint.PHASES, *(phase for each in recipes.values() for phase in each.phases)}

    def listen(phase: int, *_: Any) -> None:
        if phase in phases and not rehearsal.current():
            jobs.start()

    stage.workdir.listeners.append(listen)
    try:
        with jobs.running():
            yield jobs
    finally:
        stage.workdir.listeners.remove(listen)


def fit(stage: Stage, counted: Counted, earlier: Catalogue | None = None) -> Catalogue:
    """Fit the signals. A refit takes those that need only the items from the `earlier` ones."""
    before, signals = earlier.signals if earlier else {}, []
    for row in chosen(stage.config):
        fitted = counted.result((row.kind, earlier is not None)) if row.backtested else row.fit
        if row.kind.needs == Needs.TEXT and row.kind.name in before:
            signals.append(before[row.kind.name])
        elif fitted and (signal := fitted(stage)):
            signals.append(signal)
    allocator.release_freed_memory()
    return Catalogue.of(stage.dataset.items, signals)
