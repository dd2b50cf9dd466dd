"""A causal transformer over a user's moments, each of which is one input vector.

Axes: R rows, W moments of a row, M moments, U users, H heads, D width.
"""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import dropout, layers, products
from rankcore.nn.sequence import layout
from rankcore.runtime import devices
from rankcore.runtime.devices import Params

HEADS = 2
BLOCK_ROWS, CPU_BLOCK_ROWS = 32, 8  # Per device. A CPU gains nothing from more, and pads them.


class Shape(NamedTuple):
    width: int
    layers: int
    turns: int  # The latest moments that are read.
    dropout: float
    input_dropout: float

    @classmethod
    def of(cls, settings: Any) -> "Shape":
        """Take these fields from a model's settings."""
        return cls(*(getattr(settings, name) for name in cls._fields))

    @property
    def flops_per_moment(self) -> int:
        return 16 * self.width**2 * self.layers


class Block(nn.Module):
    """A pre-norm layer, since a post-norm one does not stand a fresh model's learning rate."""

    shape: Shape

    @nn.compact
    def __call__(self, x_RxWxD: jax.Array, visible_RxWxW: jax.Array, keys_RxW: Any) -> jax.Array:
        rows, length, width = x_RxWxD.shape

        def dense(features: int, name: str) -> nn.Dense:
            return nn.Dense(
                features, kernel_init=layers.INIT, dot_general=products.dense, name=name
            )

        def add(x: jax.Array, update: jax.Array) -> jax.Array:
            return x + dropout.Dropout(self.shape.dropout)(update, keys_RxW)

        features = -(-width // HEADS)
        projected = dense(3 * HEADS * features, "heads")(
            nn.LayerNorm(name="attention_norm")(x_RxWxD)
        )
        heads = projected.reshape(rows, length, 3, HEADS, features)
        queries, keys, values = heads.transpose(2, 0, 3, 1, 4)
        # Order enters as a learned bias for each distance, which starts by favouring the recent.
        slopes = 0.5 / 4.0 ** np.arange(HEADS)
        recency = self.param("recency", lambda _: -slopes[:, None] * jnp.arange(self.shape.turns))
        distances = np.subtract.outer(np.arange(length), np.arange(length))
        bias_HxWxW = recency[:, distances.clip(0, self.shape.turns - 1)]
        logits = queries @ keys.swapaxes(2, 3) * features**-0.5 + bias_HxWxW
        mixed = jax.nn.softmax(jnp.where(visible_RxWxW[:, None], logits, -1e30)) @ values
        x = add(x_RxWxD, dense(width, "out")(mixed.swapaxes(1, 2).reshape(rows, length, -1)))
        hidden = jax.nn.relu(dense(2 * width, "up")(nn.LayerNorm(name="norm")(x)))
        return add(x, dense(width, "down")(hidden))


class Transformer(nn.Module):
    """Gives the user's state after each moment. `segments` tells a row's histories apart."""

    shape: Shape

    @nn.compact
    def __call__(self, x_RxWxD: jax.Array, segments_RxW: jax.Array, keys_RxW: Any = None) -> Any:
        causal = jnp.tri(segments_RxW.shape[1], dtype=bool)
        visible = layers.segment_mask(segments_RxW, segments_RxW) & causal
        x = nn.LayerNorm(name="input_norm")(x_RxWxD)
        x = dropout.Dropout(self.shape.input_dropout)(x, keys_RxW)
        for depth in range(self.shape.layers):
            x = Block(self.shape, name=f"layer_{depth}")(x, visible, keys_RxW)
        return nn.LayerNorm(name="norm")(x)


def initial_params(shape: Shape, seed: int) -> Params:
    blank = np.zeros((1, 1, shape.width), np.float32), np.zeros((1, 1), np.int32)
    return jax.jit(Transformer(shape).init)(jax.random.key(seed), *blank)["params"]


def states(shape: Shape, params: Params, *inputs: Any) -> Any:
    """Return [R, W, D] for the `Transformer`'s inputs."""
    return Transformer(shape).apply({"params": params}, *inputs)


@functools.cache
def _program(shape: Shape) -> Any:
    return devices.jit(functools.partial(states, shape))


def last_states(
    shape: Shape, params: Params, inputs_MxD: np.ndarray, lengths_U: np.ndarray
) -> np.ndarray:
    """Return [U, D]: the state after each history, of which each has 1 to `shape.turns` inputs.

    It compiles two programs: for one row on each device, and for a block of rows.
    """
    found = np.empty((len(lengths_U), shape.width), np.float32)
    packed = layout.pack(np.cumsum(lengths_U) - lengths_U, lengths_U, shape.turns)
    rows = CPU_BLOCK_ROWS if devices.on_cpu() else BLOCK_ROWS
    count = devices.count() * (rows if len(packed.runs) > devices.count() else 1)
    started = []  # The devices work on one block while the next is laid out.
    for start in range(0, len(packed.runs), count):
        moments, runs, left = packed.rows(np.arange(len(packed.runs))[start : start + count], count)
        block = _program(shape)(params, *devices.as_arguments((inputs_MxD[moments], runs)))
        started.append((block, runs, left == 0))
    for block, runs, lasts in started:
        found[runs[lasts]] = np.asarray(block)[lasts]
    return found
