"""The two models as pure functions of their parameters, to load, change and save in a notebook."""

import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rankcore import config as configs
from rankcore.config import own_code
from rankcore.errors import UserError
from rankcore.run.workdir import Workdir
from rankcore.runtime.devices import Params
from rankjax import settings
from rankjax.models import recommender, towers
from rankjax.models.functions import Functions
from uia_jax.config import UiaConfig
from unitrec_jax.config import UnitrecConfig

__all__ = ["Functions", "load", "save", "uia", "unitrec"]


def uia(overrides: Mapping[str, Any] = {}) -> Functions:
    """Return untrained UIA, whose `pack` takes (task, request, positive, negative) texts.

    `scores` is [requests, positives and then negatives], without dropout. The settings that
    `overrides` leaves are the paper's, such as CLS pooling.
    """
    own_code.allow(overrides)
    return towers.pretrained(configs.override(UiaConfig(), overrides))


def unitrec(overrides: Mapping[str, Any] = {}) -> Functions:
    """Return untrained UniTRec, whose `pack` takes (history, candidates) with the click first.

    `scores` is the discriminative and the perplexity scores, each [pairs, candidates].
    """
    own_code.allow(overrides)
    return recommender.pretrained(configs.override(UnitrecConfig(), overrides))


def load(
    workdir: str | os.PathLike[str], overrides: Mapping[str, Any] = {}, *, refitted: bool = False
) -> Functions:
    """Return a workdir's model with the weights that were evaluated.

    `refitted` asks for those that it serves, which may have seen the test events since.
    """
    opened = Workdir(workdir)
    config = settings.stored(opened, overrides, ("model.loss", "model.margin"))
    if isinstance(config, UiaConfig):
        return towers.trained(config, opened, refitted)
    if isinstance(config, UnitrecConfig) and config.model.architecture == "unitrec":
        return recommender.trained(config, opened)
    raise UserError(f"{opened.path} holds neither UIA nor UniTRec. Open it with rankjax.load.")


def _shapes(params: Params) -> dict[str, tuple[int, ...]]:
    leaves = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(path): np.shape(leaf) for path, leaf in leaves}


def save(model: Functions, params: Params, workdir: str | os.PathLike[str]) -> None:
    """Make a new workdir of `model` with `params`, for `evaluate`, `predict` and `export`."""
    ours, theirs = _shapes(model.params), _shapes(params)
    for name in sorted({*ours, *theirs}):
        if ours.get(name) != theirs.get(name):
            raise UserError(
                f"params{name} has the shape {theirs.get(name)}, and the model's {ours.get(name)}."
            )
    params = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), params)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params)):
        raise UserError("Some of the parameters are not finite.")
    opened = Workdir(workdir)
    with opened.locked():
        opened.check_unused()
        model._store(params, opened)
