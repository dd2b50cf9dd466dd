"""MPNet: RoBERTa without token types, and with a learnt attention bias by relative position."""

import bisect
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from rankcore.nn.encoders import base, bert

# The least distance of each bucket: single ones, and then steps of the square root of two.
EDGES = (*range(9), 12, 16, 23, 32, 46, 64, 91)
BUCKETS = tuple(
    bisect.bisect(EDGES, abs(offset)) - 1 + len(EDGES) * (offset > 0)
    for offset in range(-EDGES[-1], EDGES[-1] + 1)
)


class MpnetSpec(bert.BertSpec):
    PREFIX: ClassVar = "mpnet"
    PARTS: ClassVar = {
        "attention/query": "attention.attn.q",
        "attention/key": "attention.attn.k",
        "attention/value": "attention.attn.v",
        "attention/out": "attention.attn.o",
        "attention/norm": "attention.LayerNorm",
    } | bert.FEED_FORWARD

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        base.require("number of buckets", config["relative_attention_num_buckets"], 2 * len(EDGES))
        spec = super().from_config({**config, "type_vocab_size": 0}, pooling, dtype, rate)
        return dataclasses.replace(spec, first_position=2, buckets=BUCKETS)
