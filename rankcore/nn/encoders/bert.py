"""BERT, RoBERTa and XLM-R over packed rows. DistilBERT and MPNet are variations of it.

Axes: R rows, W positions of a row, S texts of a row, D width, H heads.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from rankcore.nn import dropout, graphs, layers, readout, weight_maps
from rankcore.nn.encoders import base
from rankcore.runtime.devices import Params
from rankcore.text import packing

BUFFERS = r".*embeddings\.(position_ids|token_type_ids)"
# Our names of a layer's parts, and PyTorch's.
ATTENTION = {
    "query": "self.query",
    "key": "self.key",
    "value": "self.value",
    "out": "output.dense",
    "norm": "output.LayerNorm",
}
FEED_FORWARD = {
    "feed_forward/up": "intermediate.dense",
    "feed_forward/down": "output.dense",
    "feed_forward/norm": "output.LayerNorm",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertSpec(base.Spec):
    """The description of a BERT, RoBERTa or XLM-R."""

    types: int = 0
    buckets: tuple[int, ...] = ()  # For a learnt bias: that of each offset from -n to n.

    PREFIX: ClassVar = "bert|roberta"
    UNUSED: ClassVar = rf"{BUFFERS}|(pooler|cls|lm_head|classifier|qa_outputs)\..*"
    LAYERS: ClassVar = "encoder.layer"
    PARTS: ClassVar = {
        f"attention/{o}": f"attention.{t}" for o, t in ATTENTION.items()
    } | FEED_FORWARD

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        base.require("position encoding", config.get("position_embedding_type"), "absolute")
        base.require("option is_decoder", config.get("is_decoder"), False)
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
            layer=layer,
            depth=config["num_hidden_layers"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            types=config["type_vocab_size"],
            first_position=config["pad_token_id"] + 1 if "roberta" in config["model_type"] else 0,
            pooling=pooling,
        )

    def module(self, remat: bool = False) -> nn.Module:
        return Bert(self, remat)

    def transformer_names(self) -> weight_maps.NameTable:
        table = [
            weight_maps.embedding("embeddings.word_embeddings", "words"),
            weight_maps.embedding("embeddings.position_embeddings", "positions"),
            weight_maps.embedding("embeddings.token_type_embeddings", "types"),
            weight_maps.embedding("encoder.relative_attention_bias", "offsets"),
            *weight_maps.norm("embeddings.LayerNorm", "norm"),
        ]
        for n in range(self.depth):
            table += weight_maps.parts(self.PARTS, f"{self.LAYERS}.{n}", f"layer_{n}")
        return table

    def write_states(self, graph: graphs.TextGraph, params: Params) -> graphs.Value:
        def look_up(table: str, rows: graphs.Value) -> graphs.Value:
            return graph("Gather", params[table]["embedding"], rows)

        positions, bias = graph.positions_Lx1, None
        if self.first_position:  # As in `Bert._positions`.
            padding = self.first_position - 1
            real = graph(
                "Cast", graph("Not", graph("Equal", graph.tokens_LxB, padding)), to=graphs.INT64
            )
            positions = graph("Add", graph("Mul", graph("CumSum", real, 0), real), padding)
        x = graph("Add", look_up("words", graph.tokens_LxB), look_up("positions", positions))
        if self.types:
            x = graph("Add", x, look_up("types", graph("Min", graph.types_LxB, self.types - 1)))
        x = graph.norm(
            graph("Reshape", x, [-1, self.layer.width]), params["norm"], self.layer.epsilon
        )
        if reach := len(self.buckets) // 2:
            offsets = graph("Add", graph("Clip", graph.offsets(), -reach, reach), reach)
            bias = graph(
                "Gather", params["offsets"]["embedding"][self.buckets, :].T, offsets, axis=1
            )
        for depth in range(self.depth):
            layer = params[f"layer_{depth}"]
            x = graphs.encoder_layer(graph, self.layer, layer, x, bias, self.firsts_only(depth))
        return x


class Bert(nn.Module):
    """The encoder, which gives one float32 vector per text, [R, S, D]."""

    spec: BertSpec
    remat: bool = False

    def _positions(self, rows: packing.Rows) -> jax.Array:
        """Return each token's position.

        RoBERTa counts from after its padding token's id, and skips that token in a text.
        """
        if not (first := self.spec.first_position):
            return rows.positions
        skips = rows.tokens == first - 1
        before = jnp.cumsum(skips, 1) - skips
        starts = jnp.take_along_axis(rows.starts, jnp.maximum(rows.segments, 0), 1)
        skipped = jnp.where(rows.segments < 0, 0, before - jnp.take_along_axis(before, starts, 1))
        return jnp.where(skips, first - 1, first + rows.positions - skipped)

    def _bias(self, width: int) -> jax.Array | None:
        """Return the learnt attention bias of each offset, [1, H, W, W], if the model has one.

        Within a text, offsets in the row are offsets in the text.
        """
        buckets, heads = self.spec.buckets, self.spec.layer.heads
        if not buckets:
            return None
        table = nn.Embed(1 + max(buckets), heads, embedding_init=layers.INIT, name="offsets")
        reach, offsets_WxW = len(buckets) // 2, jnp.arange(width) - jnp.arange(width)[:, None]
        return table(jnp.array(buckets)).T[None, :, offsets_WxW.clip(-reach, reach) + reach]

    @nn.compact
    def __call__(self, rows: packing.Rows, train: bool = False) -> jax.Array:
        spec, layer = self.spec, self.spec.layer
        keys = dropout.combine(rows.keys, rows.positions) if train else None
        x = layer.table(spec.vocabulary, "words")(rows.tokens)
        x += layer.table(spec.positions, "positions")(self._positions(rows))
        if spec.types:
            x += layer.table(spec.types, "types")(jnp.minimum(rows.types, spec.types - 1))
        x = dropout.Dropout(layer.dropout)(layer.norm("norm")(x), keys)
        self.sow("intermediates", "states", x)

        mask, bias = layers.segment_mask(rows.segments, rows.segments), self._bias(x.shape[1])
        block = nn.remat(layers.EncoderLayer) if self.remat else layers.EncoderLayer
        for depth in range(spec.depth):
            queries, query_keys = x, keys
            if spec.firsts_only(depth):
                queries, mask = readout.firsts(x, rows), readout.members(rows)
                query_keys = None if keys is None else jnp.take_along_axis(keys, rows.starts, 1)
                bias = None if bias is None else bias[0][:, rows.starts].swapaxes(0, 1)
            noise = None if keys is None or query_keys is None else layers.Noise(query_keys, keys)
            x = block(layer, name=f"layer_{depth}")(queries, x, mask, noise, bias)
            self.sow("intermediates", "states", x)
        return readout.project(readout.pool(x, rows, spec.pooling), spec.dense)


def attention_names(theirs: str, ours: str) -> weight_maps.NameTable:
    return weight_maps.parts(ATTENTION, theirs, ours)
