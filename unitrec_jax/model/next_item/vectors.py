"""The next-item model's parameters, and the vectors that trained ones give.

Axes: N items, A attributes, U users, D width.
"""

import functools
from typing import Any

import jax
import numpy as np

from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from unitrec_jax.config import NextItemSettings
from unitrec_jax.data import sequences
from unitrec_jax.data.sequences import Sequences
from unitrec_jax.model import sentences
from unitrec_jax.model.next_item import layout, network

SHRINKAGE = 0.1  # Of the mean variance, added to each, so that whitening does not blow up noise.
INITIAL_SCALE = 0.02
BLOCK_ROWS = 32  # Per device.


def _whitening(text: np.ndarray) -> Params:
    """Gives the catalogue's text vectors uncorrelated features and a length of about one."""
    unit = sentences.unit(text)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(unit, rowvar=False, bias=True)))
    scales = len(variances) * (variances + SHRINKAGE * variances.mean()) + 1e-12
    return {"mean": unit.mean(0), "matrix": axes / np.sqrt(scales)}


def initial_params(
    settings: NextItemSettings,
    text: np.ndarray,
    attributes: np.ndarray | None,
    trained: np.ndarray,
    seed: int,
) -> Params:
    """`trained` flags the items of the training sequences. The others' id vectors stay zero."""
    rng, width = np.random.default_rng(seed), settings.width
    items: Params = {"ids": rng.normal(0, INITIAL_SCALE, (len(text), width)) * trained[:, None]}
    if settings.content:
        items |= {
            "text": rng.normal(0, INITIAL_SCALE, (text.shape[1], width)),
            "attributes": np.zeros(
                (1 + (0 if attributes is None else attributes.max(initial=0)), width)
            ),
            "whitening": _whitening(text),  # No gradient reaches it.
        }
    blank = np.zeros((1, 1, width), np.float32), np.zeros((1, 1), np.int32)
    users = jax.jit(network.Transformer(settings).init)(jax.random.key(seed), *blank)["params"]
    return {"items": jax.tree.map(lambda array: array.astype(np.float32), items), "users": users}


def features(
    params: Params, text: np.ndarray, attributes: np.ndarray | None, ids: np.ndarray
) -> network.Features:
    items = params["items"]
    if attributes is None or "text" not in items:
        attributes = np.zeros((len(ids), 0), np.int32)
    if "text" not in items:
        return network.Features(ids, np.zeros((len(ids), 0), np.float32), attributes)
    mean, matrix = (np.asarray(items["whitening"][name]) for name in ("mean", "matrix"))
    known = np.where(attributes < len(items["attributes"]), attributes, -1)
    return network.Features(ids, ((sentences.unit(text) - mean) @ matrix).astype(np.float32), known)


def item_vectors(
    params: Params,
    text: np.ndarray,
    attributes: np.ndarray | None = None,
    ids: np.ndarray | None = None,
) -> np.ndarray:
    """[N, D]. `ids` is each item's row in the training catalogue, or -1 if it came later.

    By default the items are that catalogue, followed by any later ones.
    """
    items = jax.tree.map(np.asarray, params["items"])
    ids = np.arange(len(text)) if ids is None else ids
    ids = np.where(ids < len(items["ids"]), ids, -1)
    return network.embed(items, features(params, text, attributes, ids))


class UserVectors:
    """Compiles two shapes: one row for each device, and a block of them."""

    def __init__(self, settings: NextItemSettings) -> None:
        self._turns = settings.turns
        self._program = devices.jit(functools.partial(_states, network.Transformer(settings)))

    def __call__(self, params: Params, items_NxD: np.ndarray, histories: Sequences) -> np.ndarray:
        """[U, D], from histories of rows of `items_NxD`. An empty history gets zeros."""
        users = np.zeros((len(histories), items_NxD.shape[1]), np.float32)
        known = np.flatnonzero(histories.lengths)
        if not len(known):
            return users
        lengths = np.minimum(histories.lengths[known], self._turns)
        packed = layout.pack(histories.offsets[known + 1] - lengths, lengths, self._turns)
        count = devices.count() * (BLOCK_ROWS if len(packed.runs) > devices.count() else 1)
        for start in range(0, len(packed.runs), count):
            moments, runs, left = (
                np.pad(rows, [(0, count - len(rows)), (0, 0)], constant_values=-1)
                for rows in (array[start : start + count] for array in packed)
            )
            bought = sequences.take(histories.moments, moments[moments >= 0])
            inputs = np.zeros((*moments.shape, users.shape[1]), np.float32)
            sums = np.add.reduceat(items_NxD[bought.values], bought.offsets[:-1])
            inputs[moments >= 0] = sums / bought.lengths[:, None]
            states = self._program(params["users"], *devices.shard((inputs, runs)))
            users[known[runs[left == 0]]] = np.asarray(states)[left == 0]
        return users


def _states(transformer: network.Transformer, params: Params, *inputs: Any) -> Any:
    return transformer.apply({"params": params}, *inputs)
