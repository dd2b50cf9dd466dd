"""Opening and training models from Python."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from rankcore import config as configs
from rankcore.data.sources import Memory
from rankcore.errors import UserError
from rankcore.run import versions
from rankcore.run.workdir import Workdir
from rankcore.serving.ranker import Ranker as UiaRanker
from rankcore.serving.ranker import Recommender as ShopRanker
from rankjax import launching, reporting, settings
from rankjax.families import FAMILIES
from unitrec_jax.serve.predictor import UnitrecRanker

__all__ = ["ShopRanker", "UiaRanker", "UnitrecRanker", "load", "train"]


def load(
    workdir: str | os.PathLike[str], overrides: Mapping[str, Any] = {}, store: str | None = None
) -> UiaRanker | UnitrecRanker:
    """Open a finished run or import. `overrides` takes execution keys, like `precision`.

    `store` is as in `--store`.
    """
    opened = versions.served(workdir, store)
    config = settings.stored(opened, overrides)
    return FAMILIES[config.family].ranker(config, opened)


def train(
    config: str | None,
    workdir: str | os.PathLike[str],
    *,
    items: Any = None,
    events: Any = None,
    overrides: Mapping[str, Any] = {},
) -> UiaRanker | UnitrecRanker:
    """Do what `--mode=run` does, and return the model.

    `config` is as in `--config`, and None resumes the workdir with its stored settings. `items` and
    `events` replace `data.path`: each is a list of dicts, a dict of columns, or a pandas, Polars or
    Arrow table.
    """
    opened, source = Workdir(workdir), None
    chosen = settings.load(config, overrides) if config else settings.resumed(opened, overrides)
    if (items is None) != (events is None) and (events is None or chosen.family == "unitrec"):
        raise UserError("Pass both `items` and `events`, or neither.")
    if events is not None:
        own = {"data.format": "own"} if "data.format" in configs.flatten(chosen) else {}
        chosen = configs.override(chosen, {**own, "data.path": None})
        source = Memory({"events": events} if items is None else {"items": items, "events": events})
    launching.announce(chosen)
    with launching.locked(opened, chosen):
        reporting.write_run(opened, chosen, FAMILIES[chosen.family].run(chosen, opened, source))
    return load(workdir, dataclasses.asdict(chosen.execution))
