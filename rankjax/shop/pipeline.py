"""The shop's run: read the log, fit the signals, blend them, refit, store and evaluate."""

import functools
import time
from collections.abc import Callable

import numpy as np

from rankcore import config as configs
from rankcore.config.evaluation import refits
from rankcore.data import logs
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TEST, TRAIN, VALID
from rankcore.data.sources import Source
from rankcore.errors import UserError
from rankcore.evaluation import log_splits
from rankcore.evaluation.log_queries import LogQueries
from rankcore.evaluation.results import Results
from rankcore.io import records
from rankcore.retrieval.visits import Rhythm
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.serving import stored, users
from rankcore.serving.stored import Generation
from rankjax.shop import evaluation, predictor, request_vectors
from rankjax.shop.adapters import text
from rankjax.shop.config import ShopConfig
from rankjax.shop.queries import ShopQueries
from rankjax.shop.ranking import blending
from rankjax.shop.ranking.curves import Curves
from rankjax.shop.ranking.policy import Policy
from rankjax.shop.ranking.retriever import ShopRetriever
from rankjax.shop.signals import table
from rankjax.shop.stage import Stage

HEADS_WIDTH = 1024


def fingerprint(config: ShopConfig) -> dict[str, str]:
    return logs.open_source(config.data).fingerprint()


def _check(config: ShopConfig, dataset: Dataset) -> None:
    progress.say(f"{evaluation.summary(dataset)} Split: {dataset.split_by}.")
    if not (dataset.events.split == TRAIN).any():
        raise UserError(
            "There is no training data. Check the `split` column and the notices above."
        )
    if not ShopQueries.of(config, dataset, repeats=True).every_task(TEST, cap=1):
        raise UserError(
            "There is no test data: the log's last tenth, or what `split` marks `test`, has no "
            "query, no order of two items and no returning user. Use a longer log, or name its "
            "columns with --config.data.columns.session_id=NAME and user_id=NAME."
        )


def _first_stage(config: ShopConfig, workdir: Workdir, queries: LogQueries) -> Stage:
    dataset, width = queries.dataset, config.heads.width
    # What orders alone teach, the joint model and the counts learn better than any heads.
    if width is None and (dataset.events.task >= 0).any():
        width = HEADS_WIDTH
    repeats = config.next_item.repeats or queries.repeats
    config = configs.override(config, {"next_item.repeats": repeats, "heads.width": width})
    validation = queries.every_task(VALID, config.evaluation.max_validation_requests, varied=True)
    model = text.TextModel.of(config, workdir, log_splits.pairs(dataset, config.seed))
    return Stage(config, workdir, dataset, model, validation)


def _blends(stage: Stage, retriever: ShopRetriever) -> tuple[dict[str, Curves], str]:
    """Return the blend for each kind of request that `valid` has, and their description."""
    curves, descriptions = {}, []
    for asked in stage.validation:
        found = list(retriever.candidates(asked.requests))
        curves[asked.name] = blending.fit(found, asked)
        described = blending.described(curves[asked.name], found)
        progress.say(f"Blending {asked.name}, from {len(found):,} valid queries: {described}.")
        descriptions.append(f"{asked.name}: {described}")
    return curves, "; ".join(descriptions) or "fixed weights"


def _refits(config: ShopConfig, dataset: Dataset) -> bool:
    return refits(config.refit, dataset.split_by, config.train.max_steps)


def _stages(config: ShopConfig, dataset: Dataset) -> int:
    return 4 if _refits(config, dataset) else 3


def _train(config: ShopConfig, workdir: Workdir, dataset: Dataset) -> None:
    logged = log_splits.has_repeats(dataset.events, np.flatnonzero(dataset.events.split == TRAIN))
    repeats = logged if config.repeats is None else config.repeats
    stage = _first_stage(config, workdir, ShopQueries.of(config, dataset, repeats))
    stages, start = _stages(config, dataset), time.monotonic()
    progress.stage(1, stages, "learning from the log's earlier events what sells, and with what")
    stage.text.encode_requests()
    whole = stage.on_every_event() if _refits(config, dataset) else None
    with table.counting(stage, whole) as counted:
        catalogue = table.fit(stage, counted)
        took = progress.duration(time.monotonic() - start)
        progress.stage(2, stages, "weighing the signals by how well they foretell later events")
        encoder = request_vectors.remembering(stage.text.encoder, workdir)
        retriever = ShopRetriever(encoder, catalogue, predictor.settings(config))
        curves, description = _blends(stage, retriever)
        refit = None
        if whole:
            doing = f"learning again from every event, to serve. Stage 1 took {took}"
            progress.stage(3, stages, doing)
            stage, refit = whole, Generation(table.fit(whole, counted, catalogue), text.WEIGHTS)
            description += "; refitted on every event after the evaluation"
    Policy(repeats, Rhythm.of(stage.log.visits), curves).save(workdir)
    users.save_histories(workdir, dataset)
    record = {"description": description, **stage.text.keep()}
    stored.save(workdir, record, Generation(catalogue, text.WEIGHTS), refit)


def run(
    config: ShopConfig,
    workdir: Workdir,
    source: Source | None = None,
    read: Callable[[], Dataset] | None = None,
) -> Results:
    """Train on the source's log, or on what `read` returns in its place."""
    table.chosen(config)  # Refuses an unknown signal before any work.
    source = source or logs.open_source(config.data)
    data = config.data
    read = read or functools.partial(log_splits.read, source, data, data.split, data.split_seed)
    dataset = text.prepare(config, workdir, source, read, functools.partial(_check, config))
    train = functools.partial(_train, config, workdir, dataset)

    def test() -> Results:
        last = _stages(config, dataset)
        progress.stage(last, last, "testing on held-out events, beside simple rivals")
        return evaluate(config, workdir)

    return stored.finish(workdir, table.KINDS, train, test)


def stored_queries(config: ShopConfig, workdir: Workdir) -> LogQueries:
    """Return the queries of a finished shop's own log."""
    dataset = records.load(workdir / preparation.STAGE, Dataset)
    return ShopQueries.of(config, dataset, Policy.load(workdir).repeats)


def evaluate(config: ShopConfig, workdir: Workdir) -> Results:
    retriever = predictor.load_retriever(config, workdir, evaluated=True)
    return evaluation.evaluate(retriever, stored_queries(config, workdir), workdir)
