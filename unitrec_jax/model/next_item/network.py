"""A causal transformer over a user's moments, and the item vectors that it reads and scores.

Axes: R rows, W moments of a row, N items, A attributes, H heads, D width.
"""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import dropout, layers
from rankcore.runtime.devices import Params
from unitrec_jax.config import NextItemSettings

HEADS = 2


class Features(NamedTuple):
    """Of some items. An id or attribute code of -1 is unknown, and adds nothing."""

    ids: Any  # [N]
    text: Any  # [N, text width], whitened.
    attributes: Any  # [N, A]


def _look_up(table: Any, codes: Any) -> Any:
    return table[codes] * (codes >= 0)[..., None]


def embed(params: Params, items: Features) -> Any:
    """[N, D]. Takes NumPy's arrays too, so that any number of items needs no compilation."""
    vectors = _look_up(params["ids"], items.ids)
    if "text" in params:
        vectors += items.text @ params["text"]
        vectors += _look_up(params["attributes"], items.attributes).sum(1)
    return vectors


class Block(nn.Module):
    """Pre-norm, since a post-norm layer does not stand the learning rates of a fresh model."""

    settings: NextItemSettings

    @nn.compact
    def __call__(self, x_RxWxD: jax.Array, visible_RxWxW: jax.Array, keys_RxW: Any) -> jax.Array:
        rows, length, width = x_RxWxD.shape

        def dense(features: int, name: str) -> nn.Dense:
            return nn.Dense(features, kernel_init=layers.INIT, name=name)

        def add(x: jax.Array, update: jax.Array) -> jax.Array:
            return x + dropout.Dropout(self.settings.dropout)(update, keys_RxW)

        features = -(-width // HEADS)
        projected = dense(3 * HEADS * features, "heads")(
            nn.LayerNorm(name="attention_norm")(x_RxWxD)
        )
        heads = projected.reshape(rows, length, 3, HEADS, features)
        queries, keys, values = heads.transpose(2, 0, 3, 1, 4)
        # Order enters as a learned bias for each distance, which starts by favouring the recent.
        slopes = 0.5 / 4.0 ** np.arange(HEADS)
        recency = self.param(
            "recency", lambda _: -slopes[:, None] * jnp.arange(self.settings.turns)
        )
        distances = np.subtract.outer(np.arange(length), np.arange(length))
        bias_HxWxW = recency[:, distances.clip(0, self.settings.turns - 1)]
        logits = queries @ keys.swapaxes(2, 3) * features**-0.5 + bias_HxWxW
        mixed = jax.nn.softmax(jnp.where(visible_RxWxW[:, None], logits, -1e30)) @ values
        x = add(x_RxWxD, dense(width, "out")(mixed.swapaxes(1, 2).reshape(rows, length, -1)))
        hidden = jax.nn.relu(dense(2 * width, "up")(nn.LayerNorm(name="norm")(x)))
        return add(x, dense(width, "down")(hidden))


class Transformer(nn.Module):
    """The user's vector after each moment. `segments` tells the histories of a row apart."""

    settings: NextItemSettings

    @nn.compact
    def __call__(self, x_RxWxD: jax.Array, segments_RxW: jax.Array, keys_RxW: Any = None) -> Any:
        causal = jnp.tri(segments_RxW.shape[1], dtype=bool)
        visible = layers.segment_mask(segments_RxW, segments_RxW) & causal
        x = nn.LayerNorm(name="input_norm")(x_RxWxD)
        x = dropout.Dropout(self.settings.input_dropout)(x, keys_RxW)
        for depth in range(self.settings.layers):
            x = Block(self.settings, name=f"layer_{depth}")(x, visible, keys_RxW)
        return nn.LayerNorm(name="norm")(x)
