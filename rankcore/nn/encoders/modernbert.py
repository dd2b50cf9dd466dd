"""ModernBERT over packed rows: pre-norm layers, rotary positions, local windows, gated networks.

Axes: R rows, W positions of a row, S texts of a row, L a text's length, D width, H heads,
F features of a head.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import dropout, graphs, layers, readout, weight_maps
from rankcore.nn.encoders import base
from rankcore.runtime.devices import Params
from rankcore.text import packing

PARTS = {
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "out": "attn.Wo",
    "network_norm": "mlp_norm",
    "up": "mlp.Wi",
    "down": "mlp.Wo",
}


class Reach(NamedTuple):
    """How a layer attends."""

    theta: float  # The base of its rotary wavelengths.
    window: int | None  # Tokens seen on either side; None for all.

    def frequencies(self, features: int) -> np.ndarray:
        """Return each feature's rotary frequency, [F]. Features f and f + F / 2 turn together."""
        exponents = np.arange(0, features, 2, dtype=np.float32) / np.float32(features)
        return np.tile(1 / np.float32(self.theta) ** exponents, 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertSpec(base.Spec):
    """The description of a ModernBERT."""

    reaches: tuple[Reach, ...]
    embedding_dropout: float

    PREFIX: ClassVar = "model"
    UNUSED: ClassVar = r"(head|decoder|classifier)\..*"

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        for option in ("attention_bias", "mlp_bias", "norm_bias"):
            base.require(f"option {option}", config[option], False)
        reaches = []
        for kind in config["layer_types"]:
            rotary = config["rope_parameters"][kind]
            base.require("rotary encoding", rotary["rope_type"], "default")
            window = config["local_attention"] // 2 if kind == "sliding_attention" else None
            reaches.append(Reach(rotary["rope_theta"], window))
        layer = layers.LayerSpec(
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            epsilon=config["norm_eps"],
            activation=config["hidden_activation"],
            dropout=config["mlp_dropout"] if rate is None else rate,
            attention_dropout=config["attention_dropout"] if rate is None else rate,
            dtype=dtype,
        )
        return cls(
            layer=layer,
            depth=len(reaches),
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            pooling=pooling,
            reaches=tuple(reaches),
            embedding_dropout=config["embedding_dropout"] if rate is None else rate,
        )

    @property
    def flops_per_token(self) -> int:
        return super().flops_per_token + self.depth * 2 * self.layer.width * self.layer.hidden

    def module(self, remat: bool = False) -> nn.Module:
        return ModernBert(self, remat)

    def transformer_names(self) -> weight_maps.NameTable:
        table = [
            weight_maps.embedding("embeddings.tok_embeddings", "words"),
            *weight_maps.norm("embeddings.norm", "norm"),
            *weight_maps.norm("final_norm", f"layer_{self.depth - 1}/final_norm"),
        ]
        for n in range(self.depth):
            table += weight_maps.parts(PARTS, f"layers.{n}", f"layer_{n}")
        return table

    def write_states(self, graph: graphs.TextGraph, params: Params) -> graphs.Value:
        layer, features = self.layer, self.layer.head_width
        norm = functools.partial(graph.norm, epsilon=layer.epsilon)
        positions_Lx1x1x1 = graph(
            "Unsqueeze", graph("Cast", graph.positions_L, to=graphs.FLOAT32), [1, 2, 3]
        )

        @functools.cache
        def geometry(reach: Reach) -> tuple[graphs.Value, graphs.Value, graphs.Value | None]:
            angles = graph("Mul", positions_Lx1x1x1, reach.frequencies(features))
            signs, bias = np.repeat(np.array([-1, 1], np.float32), features // 2), None
            if reach.window is not None:
                near = graph("LessOrEqual", graph("Abs", graph.offsets()), reach.window)
                bias = graph.hide(graph("Cast", near, to=graphs.FLOAT32))
            return graph("Cos", angles), graph("Mul", graph("Sin", angles), signs), bias

        def rotate(x: graphs.Value, reach: Reach) -> graphs.Value:
            x, (cosines, sines, _) = graph.by_position(x, layer.heads, features), geometry(reach)
            halves = [
                graph("Slice", x, [at], [at + features // 2], [3]) for at in (features // 2, 0)
            ]
            swapped = graph("Concat", *halves, axis=3)
            return graph("Add", graph("Mul", x, cosines), graph("Mul", swapped, sines))

        words = graph(
            "Gather", params["words"]["embedding"], graph("Reshape", graph.tokens_LxB, [-1])
        )
        x = norm(words, params["norm"])
        for depth, reach in enumerate(self.reaches):
            own = params[f"layer_{depth}"]
            y = norm(x, own["attention_norm"]) if depth else x
            query, key, value = np.split(own["qkv"]["kernel"], 3, 1)
            queries = rotate(graph.product(y, query * features**-0.5), reach)
            keys = rotate(graph.product(y, key), reach)
            memory = graph.remember(layer, keys, graph.product(y, value))
            mixed = graph.attend(layer, queries, memory, geometry(reach)[2])
            if self.firsts_only(depth):
                x, mixed = graph.firsts(x), graph.firsts(mixed)
            x = graph("Add", graph.linear(mixed, own["out"]), x)
            y = norm(x, own["network_norm"])
            hidden, gate = (graph.product(y, half) for half in np.split(own["up"]["kernel"], 2, 1))
            hidden = graph("Mul", graph.activate(hidden, layer.activation), gate)
            x = graph("Add", graph.linear(hidden, own["down"]), x)
        return norm(x, own["final_norm"])


def _rotate(x_RxHxWxF: jax.Array, angles_Rx1xWxF: jax.Array) -> jax.Array:
    first, second = jnp.split(x_RxHxWxF, 2, -1)
    turned = jnp.concatenate([-second, first], -1) * jnp.sin(angles_Rx1xWxF)
    return (x_RxHxWxF * jnp.cos(angles_Rx1xWxF) + turned).astype(x_RxHxWxF.dtype)


class Layer(nn.Module):
    """A pre-norm layer.

    The states between layers stay in float32: their sum grows large, and nothing norms it.
    """

    spec: ModernBertSpec
    depth: int

    @nn.compact
    def __call__(self, x: jax.Array, rows: packing.Rows, keys: jax.Array | None) -> jax.Array:
        spec, reach = self.spec.layer, self.spec.reaches[self.depth]
        y = spec.norm("attention_norm", bias=False)(x) if self.depth else x
        projected = jnp.split(spec.dense(3 * spec.width, "qkv", bias=False)(y), 3, -1)
        query, key, value = (layers.split_heads(each, spec.heads) for each in projected)
        angles = jnp.float32(rows.positions[:, None, :, None]) * reach.frequencies(spec.head_width)
        mask_RxWxW = layers.segment_mask(rows.segments, rows.segments)
        if reach.window is not None:
            columns = jnp.arange(x.shape[1])
            mask_RxWxW &= abs(columns - columns[:, None]) <= reach.window
        drop = layers.attention_dropout(
            self, spec, None if keys is None else layers.Noise(keys, keys)
        )
        memory = layers.Memory(_rotate(key, angles), value)
        mixed = layers.join_heads(layers.attend(_rotate(query, angles), memory, mask_RxWxW, drop))
        if self.spec.firsts_only(self.depth):
            x, mixed = readout.firsts(x, rows), readout.firsts(mixed, rows)
            keys = None if keys is None else jnp.take_along_axis(keys, rows.starts, 1)
        x += dropout.Dropout(spec.attention_dropout)(
            spec.dense(spec.width, "out", False)(mixed), keys
        )

        y = spec.norm("network_norm", bias=False)(x)
        hidden, gate = jnp.split(spec.dense(2 * spec.hidden, "up", bias=False)(y), 2, -1)
        hidden = layers.ACTIVATIONS[spec.activation](hidden) * gate
        x += spec.dense(spec.width, "down", False)(dropout.Dropout(spec.dropout)(hidden, keys))
        # In the last layer, so that it is trained when the layers below are frozen.
        return spec.norm("final_norm", bias=False)(x) if self.depth == self.spec.depth - 1 else x


class ModernBert(nn.Module):
    """The encoder, which gives one float32 vector per text, [R, S, D]."""

    spec: ModernBertSpec
    remat: bool = False

    @nn.compact
    def __call__(self, rows: packing.Rows, train: bool = False) -> jax.Array:
        spec = self.spec
        keys = dropout.combine(rows.keys, rows.positions) if train else None
        x = spec.layer.table(spec.vocabulary, "words")(rows.tokens)
        x = spec.layer.norm("norm", bias=False)(x).astype(jnp.float32)
        x = dropout.Dropout(spec.embedding_dropout)(x, keys)
        self.sow("intermediates", "states", x)
        block = nn.remat(Layer) if self.remat else Layer
        for depth in range(spec.depth):
            x = block(spec, depth, name=f"layer_{depth}")(x, rows, keys)
            self.sow("intermediates", "states", x)
        return readout.project(readout.pool(x, rows, spec.pooling), spec.dense)
