"""DistilBERT: BERT under other names, without token types or dropout after attention."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rankcore.nn import layers
from rankcore.nn.encoders import bert


class DistilBertSpec(bert.BertSpec):
    PREFIX: ClassVar = "distilbert"
    UNUSED: ClassVar = rf"{bert.BertSpec.UNUSED}|(vocab_\w+|pre_classifier)\..*"
    LAYERS: ClassVar = "transformer.layer"
    PARTS: ClassVar = {
        "attention/query": "attention.q_lin",
        "attention/key": "attention.k_lin",
        "attention/value": "attention.v_lin",
        "attention/out": "attention.out_lin",
        "attention/norm": "sa_layer_norm",
        "feed_forward/up": "ffn.lin1",
        "feed_forward/down": "ffn.lin2",
        "feed_forward/norm": "output_layer_norm",
    }

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        layer = layers.LayerSpec(
            width=config["dim"],
            heads=config["n_heads"],
            hidden=config["hidden_dim"],
            epsilon=1e-12,
            activation=config["activation"],
            dropout=config["dropout"] if rate is None else rate,
            attention_dropout=config["attention_dropout"] if rate is None else rate,
            dtype=dtype,
            drops_attention_output=False,
        )
        return cls(
            layer=layer,
            depth=config["n_layers"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            pooling=pooling,
        )
