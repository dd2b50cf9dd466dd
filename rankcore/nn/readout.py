"""Turns the states of tokens into one vector a text: pooling, then any dense layers.

Axes: R rows, W positions of a row, S texts of a row, B texts, L their length, D width.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from rankcore.config import own_code
from rankcore.errors import UserError
from rankcore.nn import graphs, layers, weight_maps
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.text.sentence_folders import Dense

POOLINGS = ("cls", "mean", "max", "mean_sqrt_len_tokens")


def unit(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-24)


def members(rows: packing.Rows) -> jax.Array:
    """Return which positions belong to each text, [R, S, W]."""
    slots_RxS = jnp.broadcast_to(jnp.arange(rows.starts.shape[1]), rows.starts.shape)
    return layers.segment_mask(slots_RxS, rows.segments)


def firsts(x_RxWxD: jax.Array, rows: packing.Rows) -> jax.Array:
    """Return the state of each text's first token, [R, S, D]."""
    return jnp.take_along_axis(x_RxWxD, rows.starts[..., None], 1)


@functools.cache
def _own_width(pooling: str, width: int) -> int:
    function = own_code.function("model.pooling", pooling)
    states, mask = (
        jax.ShapeDtypeStruct(*a) for a in [((3, 64, width), "float32"), ((3, 64), bool)]
    )
    try:
        texts, pooled = jax.eval_shape(function, states, mask).shape
        if texts == len(states):
            return pooled
        problem = f"the shape {texts, pooled}"
    except Exception as error:  # The user's own code.
        problem = f"{type(error).__name__}: {error}"
    raise UserError(
        f"model.pooling={pooling} must turn (states, mask) into a vector for each text. For the "
        f"shapes {states.shape} and {mask.shape} it gave {problem}"
    )


def pooled_width(pooling: str, width: int) -> int:
    """Return the width that pooling makes of states of `width`."""
    return (
        _own_width(pooling, width) if own_code.is_own(pooling) else width * len(pooling.split("+"))
    )


def _own_pool(x_RxWxD: jax.Array, rows: packing.Rows, pooling: str) -> jax.Array:
    """Call the user's function on unpacked texts, which start at position 0 and end in zeros."""
    count, width, _ = x_RxWxD.shape
    sizes_RxSx1 = members(rows).sum(-1, keepdims=True)
    mask_RxSxW = jnp.arange(width) < jnp.maximum(sizes_RxSx1, 1)  # An empty slot would give NaN.
    places_RxSxW = jnp.minimum(rows.starts[..., None] + jnp.arange(width), width - 1)
    states = jnp.where(
        mask_RxSxW[..., None], jax.vmap(lambda x, at: x[at])(x_RxWxD, places_RxSxW), 0
    )
    function = own_code.function("model.pooling", pooling)
    pooled = function(states.reshape(-1, *x_RxWxD.shape[1:]), mask_RxSxW.reshape(-1, width))
    return pooled.reshape(count, -1, pooled.shape[-1]).astype(jnp.float32)


def pool(x: jax.Array, rows: packing.Rows, pooling: str) -> jax.Array:
    """Pool [R, W, D] to [R, S, D x modes]. For `cls` alone, `x` is already the `firsts`."""
    if own_code.is_own(pooling):
        return _own_pool(x.astype(jnp.float32), rows, pooling)
    x, members_RxSxW = x.astype(jnp.float32), members(rows)
    sizes_RxSx1 = members_RxSxW.sum(-1, keepdims=True)

    def by(mode: str) -> jax.Array:
        if mode == "cls":
            return firsts(x, rows)
        if mode == "max":
            slots = rows.starts.shape[1]
            largest = jax.vmap(lambda x, ids: jax.ops.segment_max(x, ids, slots))(x, rows.segments)
            return jnp.where(sizes_RxSx1 > 0, largest, 0)
        sizes = jnp.maximum(sizes_RxSx1, 1)
        return (members_RxSxW / (sizes if mode == "mean" else jnp.sqrt(sizes))) @ x

    return x if pooling == "cls" else jnp.concatenate([*map(by, pooling.split("+"))], -1)


def project(x: jax.Array, dense: Sequence[Dense]) -> jax.Array:
    """Apply the dense layers, making them in the compact module that calls it."""
    for n, layer in enumerate(dense):
        x = unit(x) if layer.unit_input else x
        y = layers.ACTIVATIONS[layer.activation](
            nn.Dense(layer.width, layer.bias, name=f"dense_{n}")(x)
        )
        if layer.residual and x.shape != y.shape:
            x = nn.Dense(layer.width, False, name=f"residual_{n}")(x)
        x = x + y if layer.residual else y
    return x


def name_table(dense: Sequence[Dense]) -> weight_maps.NameTable:
    return [
        name
        for n in range(len(dense))
        for theirs, ours in [("linear", "dense"), ("residual", "residual")]
        for name in weight_maps.linear(f"dense_{n}.{theirs}", f"{ours}_{n}")
    ]


def write_pool(graph: graphs.TextGraph, x: graphs.Value, pooling: str) -> graphs.Value:
    """Add `pool` to a graph."""

    def by(mode: str) -> graphs.Value:
        if mode == "cls":
            return graph.firsts(x)
        x_LxBxD, mask_LxBx1 = graph.by_position(x, -1), graph("Unsqueeze", graph.mask(), [2])
        if mode == "max":
            return graph(
                "ReduceMax", graph("Add", x_LxBxD, graph.hide(mask_LxBx1)), [0], keepdims=0
            )
        sums = graph("ReduceSum", graph("Mul", x_LxBxD, mask_LxBx1), [0], keepdims=0)
        sizes = graph("ReduceSum", mask_LxBx1, [0], keepdims=0)
        return graph("Div", sums, sizes if mode == "mean" else graph("Sqrt", sizes))

    return x if pooling == "cls" else graph("Concat", *map(by, pooling.split("+")), axis=1)


def write_projection(
    graph: graphs.Graph, x: graphs.Value, dense: Sequence[Dense], params: Params
) -> graphs.Value:
    """Add `project` to a graph. It is a small share of the work, and stays in float32."""
    for n, layer in enumerate(dense):
        x = graph.unit(x) if layer.unit_input else x
        y = graph("MatMul", x, params[f"dense_{n}"]["kernel"])
        y = graph("Add", y, params[f"dense_{n}"]["bias"]) if layer.bias else y
        y = graph.activate(y, layer.activation)
        if f"residual_{n}" in params:
            x = graph("MatMul", x, params[f"residual_{n}"]["kernel"])
        x = graph("Add", x, y) if layer.residual else y
    return x
