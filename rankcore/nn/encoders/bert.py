"""BERT and RoBERTa over packed rows.

Axes: R rows, W positions of a row, S texts of a row, D width.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rankcore.nn import dropout, graphs, layers, weight_maps
from rankcore.runtime.devices import Params
from rankcore.text import packing


@dataclasses.dataclass(frozen=True)
class BertSpec:
    layer: layers.LayerSpec
    depth: int
    vocabulary: int
    positions: int
    types: int
    first_position: int = 0
    pooling: str = "cls"

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        layer = layers.LayerSpec(
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            epsilon=config["layer_norm_eps"],
            activation=config["hidden_act"],
            dropout=config["hidden_dropout_prob"] if rate is None else rate,
            attention_dropout=config["attention_probs_dropout_prob"] if rate is None else rate,
            dtype=dtype,
        )
        return cls(
            layer,
            depth=config["num_hidden_layers"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            types=config["type_vocab_size"],
            first_position=config["pad_token_id"] + 1 if config["model_type"] == "roberta" else 0,
            pooling=pooling,
        )

    @property
    def width(self) -> int:
        return self.layer.width

    @property
    def max_tokens(self) -> int:
        return self.positions - self.first_position

    @property
    def flops_per_token(self) -> int:
        return self.depth * self.layer.flops_per_token

    def module(self, remat: bool = False) -> nn.Module:
        return Bert(self, remat)

    def write(self, graph: graphs.TextGraph, params: Params) -> graphs.Value:
        x = graph("Gather", params["words"]["embedding"], graph.tokens_BxL)
        positions = params["positions"]["embedding"][self.first_position :]
        x = graph("Add", x, graph("Gather", positions, graph.positions_L))
        types = graph("Min", graph.types_BxL, self.types - 1)
        x = graph("Add", x, graph("Gather", params["types"]["embedding"], types))
        x = graph.norm(graph("Reshape", x, [-1, self.width]), params["norm"], self.layer.epsilon)
        for depth in range(self.depth):
            firsts_only = self.pooling == "cls" and depth == self.depth - 1
            x = graphs.EncoderLayer(graph, self.layer)(
                x, params[f"layer_{depth}"], None, firsts_only
            )
        if self.pooling == "cls":
            return x
        return graph("ReduceMean", graph.by_text(x, -1), [1], keepdims=0)

    def name_table(self) -> weight_maps.NameTable:
        return name_table(self.depth)

    def own_tensors(self, tensors: weight_maps.Tensors) -> weight_maps.Tensors:
        bare = {re.sub(r"^(bert|roberta)\.", "", name): t for name, t in tensors.items()}
        return {n: t for n, t in bare.items() if not re.fullmatch(f"{BUFFERS}|{HEADS}", n)}


class Bert(nn.Module):
    """Returns one float32 vector per text, [R, S, D]."""

    spec: BertSpec
    remat: bool = False

    @nn.compact
    def __call__(self, rows: packing.Rows, train: bool = False) -> jax.Array:
        spec, layer = self.spec, self.spec.layer
        keys = dropout.combine(rows.keys, rows.positions) if train else None
        x = (
            layer.table(spec.vocabulary, "words")(rows.tokens)
            + layer.table(spec.positions, "positions")(rows.positions + spec.first_position)
            + layer.table(spec.types, "types")(jnp.minimum(rows.types, spec.types - 1))
        )
        x = dropout.Dropout(layer.dropout)(layer.norm("norm")(x), keys)
        self.sow("intermediates", "states", x)

        slots_RxS = jnp.broadcast_to(jnp.arange(rows.starts.shape[1]), rows.starts.shape)
        members_RxSxW = layers.segment_mask(slots_RxS, rows.segments)
        mask_RxWxW = layers.segment_mask(rows.segments, rows.segments)
        block = nn.remat(layers.EncoderLayer) if self.remat else layers.EncoderLayer
        for depth in range(spec.depth):
            queries, mask, query_keys = x, mask_RxWxW, keys
            if spec.pooling == "cls" and depth == spec.depth - 1:
                # Only the first token of each text is read from the last layer.
                queries, mask = jnp.take_along_axis(x, rows.starts[..., None], 1), members_RxSxW
                query_keys = None if keys is None else jnp.take_along_axis(keys, rows.starts, 1)
            noise = None if keys is None or query_keys is None else layers.Noise(query_keys, keys)
            x = block(layer, name=f"layer_{depth}")(queries, x, mask, noise)
            self.sow("intermediates", "states", x)

        x = x.astype(jnp.float32)
        if spec.pooling == "cls":
            return x
        return (members_RxSxW / jnp.maximum(members_RxSxW.sum(-1, keepdims=True), 1)) @ x


def attention_names(theirs: str, ours: str) -> weight_maps.NameTable:
    return [
        *weight_maps.linear(f"{theirs}.self.query", f"{ours}/query"),
        *weight_maps.linear(f"{theirs}.self.key", f"{ours}/key"),
        *weight_maps.linear(f"{theirs}.self.value", f"{ours}/value"),
        *weight_maps.linear(f"{theirs}.output.dense", f"{ours}/out"),
        *weight_maps.norm(f"{theirs}.output.LayerNorm", f"{ours}/norm"),
    ]


def name_table(depth: int) -> weight_maps.NameTable:
    table = [
        weight_maps.embedding("embeddings.word_embeddings", "words"),
        weight_maps.embedding("embeddings.position_embeddings", "positions"),
        weight_maps.embedding("embeddings.token_type_embeddings", "types"),
        *weight_maps.norm("embeddings.LayerNorm", "norm"),
    ]
    for n in range(depth):
        theirs, ours = f"encoder.layer.{n}", f"layer_{n}"
        table += [
            *attention_names(f"{theirs}.attention", f"{ours}/attention"),
            *weight_maps.linear(f"{theirs}.intermediate.dense", f"{ours}/feed_forward/up"),
            *weight_maps.linear(f"{theirs}.output.dense", f"{ours}/feed_forward/down"),
            *weight_maps.norm(f"{theirs}.output.LayerNorm", f"{ours}/feed_forward/norm"),
        ]
    return table


BUFFERS = r".*embeddings\.(position_ids|token_type_ids)"
HEADS = r"(pooler|cls|lm_head|classifier|qa_outputs)\..*"
