"""Trains a shop again on its log and all that its store has received, and promotes the result."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rankcore import config as configs
from rankcore.data import logs, tables
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TRAIN, Items
from rankcore.data.sheets import Hints, Sheet
from rankcore.data.sources import Source
from rankcore.errors import UserError
from rankcore.evaluation import log_splits
from rankcore.evaluation.results import Results
from rankcore.io import files, records
from rankcore.retrieval import filters
from rankcore.run import preparation, versions
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.serving import edits, scrubbing
from rankcore.serving.events import feed
from rankcore.serving.events.received import Received
from rankcore.serving.live import Live
from rankcore.serving.store import Position, binding
from rankjax.shop import pipeline, predictor
from rankjax.shop.config import ShopConfig
from rankjax.shop.live import check, log


@dataclasses.dataclass(frozen=True)
class _Gathered(Source):
    """Stands for data that has been read already."""

    hashes: dict[str, str]

    def has(self, table: str) -> bool:
        return False

    def sheet(self, table: str, hints: Hints) -> Sheet:
        raise UserError(f"A retrained model has no file of {table}. Use --mode=retrain again.")

    def fingerprint(self) -> dict[str, str]:
        return self.hashes


def _log(config: ShopConfig, served: Workdir, is_named: bool) -> tuple[Dataset, bool]:
    """Read the export again, or where it is gone return the served model's copy, and say which."""
    data = config.data
    try:
        source = logs.open_source(data)
    except UserError:
        if is_named:
            raise
        progress.say(f"{data.path or 'The log'} is not at hand, so the stored copy is used.")
        return records.load(served / preparation.STAGE, Dataset), True
    return log_splits.read(source, data, data.split, data.split_seed), False


def _items(logged: Items, live: Live, received: Received) -> Items:
    """Add to the log's items those that the store names, and give all their edited texts.

    Other edits stay in the store, which applies them to every model.
    """
    catalogue, changes = live.predictor.catalogue, live.store.changes()
    texts = {each.subject: each.value["text"] for each in changes if each.topic == edits.TEXT}
    named = [*texts, *(each.subject for each in changes if each.topic == edits.SEEN)]
    ids = logged.ids.to_pylist()
    lacking = dict.fromkeys([*named, *received.item_id]).keys() - {*ids, *logged.charges}
    rows = np.array(sorted(r for i in lacking if (r := catalogue.rows.ever(i)) is not None), int)
    own, theirs = filters.Attributes.of(logged.attributes), catalogue.attributes
    columns = {
        name: pa.concat_arrays(
            [
                each.values,
                theirs[name].values.take(rows)
                if name in theirs and theirs[name].kind == each.kind
                else pa.nulls(len(rows), each.values.type),
            ]
        )
        for name, each in own.items()
    }
    worded = [texts.get(*pair) for pair in zip(ids, logged.texts.to_pylist(), strict=True)]
    return dataclasses.replace(
        logged,
        ids=pa.concat_arrays([logged.ids, catalogue.items.ids.take(rows)]),
        texts=pa.concat_arrays([tables.strings(worded), catalogue.items.texts.take(rows)]),
        attributes=pa.table(columns),
    )


def _gathered(config: ShopConfig, live: Live, position: Position, is_named: bool) -> Dataset:
    logged, is_copy = _log(config, live.workdir, is_named)
    logged = scrubbing.dataset_without(logged, live.erased)
    blocks = live.store.events(is_copy * feed.learnt(live.workdir, position.store), position.events)
    received = Received.joined([Received.of(block) for block in blocks])
    items = _items(logged.items, live, received)
    events = log.with_received(logged, received, items.ids, TRAIN)
    progress.say(f"Added the {len(received):,} events that the store has received.")
    data = config.data
    method = logged.split_by if data.split == "auto" else data.split
    return log_splits.divided(items, events, method, data.split_seed, logged.dropped)


def _open(config: ShopConfig, workdir: Workdir) -> Live:
    return Live(predictor.load(config, workdir))


def _config(served: Workdir, overrides: Mapping[str, Any]) -> ShopConfig:
    if served.record["model"] != ShopConfig.family:
        raise UserError(
            f"--mode=retrain takes a shop, and {served.home} holds {served.record['model']}. Train "
            "into a new workdir, and point the served link at it."
        )
    config = served.config(ShopConfig)
    # Whether bfloat16 suits this machine is found out anew, but a wish for float32 holds.
    precision = "float32" if config.precision == "float32" else "auto"
    anew = {"precision": precision, "chunk_tokens": None, "previous": str(served.path)}
    return configs.override(config, anew | dict(overrides))


def retrain(
    served: Workdir,
    overrides: Mapping[str, Any],
    report: Callable[[Workdir, ShopConfig, Results], object],
    force: bool = False,
) -> bool:
    """Return whether the new model was promoted. The caller holds the lock of `served.home`."""
    config = _config(served, overrides)
    binding.check_not_elsewhere(served)
    live = _open(_config(served, {}), served)
    if live.earlier_updates or served.store_url:
        live.ready_to_write()
    live.catch_up()
    position, is_named = live.store.position(), any(key.startswith("data.") for key in overrides)
    dataset = _gathered(config, live, position, is_named)

    candidate = Workdir(served.home / versions.CANDIDATE)
    candidate.home, candidate.store_url = served.home, served.store_url
    files.remove(candidate.path)
    try:
        source = _Gathered({"events": files.digest([served.record["data"], position])})
        report(candidate, config, pipeline.run(config, candidate, source, lambda: dataset))
        feed.note_learnt(candidate, position)
        challenger = _open(config, candidate).predictor
        challenger.warm()  # It must answer, with every edit and rule in force.
        verdict = check.verdict(live.current(), challenger, live.latest_events())
        progress.say(str(verdict))
        if verdict.lost and not force:
            return False
        versions.promote(served.home)
        return True
    finally:
        files.remove(candidate.path)
