"""UIA's model as pure functions: two BERT towers, their inputs, and the in-batch loss.

Axes: B requests of a batch, 2B its positives and then its negatives, D width.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankcore.errors import UserError
from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from rankcore.text.tokens import Tokenizer
from uia_jax.config import UiaModel

LABELS = ("is_relevant_to", "is_similar_to", "is_complementary_to")
NO_LABEL = -1


class Batch(NamedTuple):
    texts: tuple[packing.Packed, ...]  # Requests and items: two streams, or one for a shared tower.
    allowed: Any  # [B, 2B]: the items that each request is scored against.


class Framer:
    """Puts special tokens and the task label around token ids."""

    def __init__(self, tokenizer: Tokenizer, labelled: bool) -> None:
        self._start, self._end = [tokenizer.start], [tokenizer.end]
        self._labels = list(tokenizer(LABELS, 16)) if labelled else []

    def __call__(self, tokens: np.ndarray, task: int, limit: int, key: int = 0) -> packing.Text:
        """`[CLS] text [SEP] label [SEP]`, or `[CLS] text [SEP]` for NO_LABEL and for items."""
        if task == NO_LABEL or not self._labels:
            return packing.Text(
                np.concatenate([self._start, tokens[: limit - 2], self._end]), key=key
            )
        label = self._labels[task]
        tokens = tokens[: max(limit - 3 - len(label), (limit - 2) // 2)]  # The longer yields first.
        label = label[: limit - 3 - len(tokens)]
        framed = np.concatenate([self._start, tokens, self._end, label, self._end])
        return packing.Text(framed, np.arange(len(framed)) >= len(tokens) + 2, key)


@dataclasses.dataclass(frozen=True)
class Towers:
    """Parameters are `{"item": ...}`, and `"request"` too unless the towers are shared."""

    spec: encoders.Spec
    shared: bool
    cosine: bool
    scale: float  # Of the scores in the loss.
    remat: bool = False

    @classmethod
    def of(
        cls, model: UiaModel, backbone: Backbone, precision: str | None = None, remat: bool = False
    ) -> "Towers":
        pooling = (backbone.pooling or "mean") if model.pooling == "auto" else model.pooling
        if pooling not in ("cls", "mean"):
            raise UserError(
                f"{model.backbone} has the unsupported pooling {pooling!r}. "
                "Pass --config.model.pooling=cls or mean."
            )
        # A plain language model was never trained for dot products.
        own_cosine = backbone.normalizes or backbone.pooling is None
        cosine = own_cosine if model.similarity == "auto" else model.similarity == "cosine"
        dtype = devices.compute_dtype(precision)
        spec = encoders.spec_of(backbone.config, pooling, dtype, model.dropout)
        scale = model.cosine_scale if cosine else 1.0
        return cls(spec, model.shared_towers, cosine, scale, remat)

    @property
    def names(self) -> tuple[str, ...]:
        """The tower of each of a batch's streams."""
        return ("item",) if self.shared else ("request", "item")

    def streams(
        self, requests: list[packing.Text], items: list[packing.Text]
    ) -> list[list[packing.Text]]:
        return [requests + items] if self.shared else [requests, items]

    def from_one(self, tower: Params) -> Params:
        return dict.fromkeys(self.names, tower)

    @property
    def width(self) -> int:
        return self.spec.layer.width

    def vectors(
        self,
        params: Params,
        texts: tuple[packing.Packed, ...],
        train: bool = False,
        chunk_rows: int | None = None,
    ) -> jax.Array:
        """Of a batch's requests and then its items, before any heads."""
        model = self.spec.module(self.remat)
        vectors = jnp.concatenate(
            [
                encoders.embed(model, params[name], packed, train, chunk_rows)
                for name, packed in zip(self.names, texts, strict=True)
            ]
        )
        return encoders.unit(vectors) if self.cosine else vectors

    def embed(
        self, params: Params, batch: Batch, train: bool = False, chunk_rows: int | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """The vectors of a batch's requests [B, D] and items [2B, D]."""
        vectors = self.vectors(params, batch.texts, train, chunk_rows)
        return vectors[: len(batch.allowed)], vectors[len(batch.allowed) :]

    def loss(
        self, params: Params, batch: Batch, train: bool = True, chunk_rows: int | None = None
    ) -> jax.Array:
        requests, items = self.embed(params, batch, train, chunk_rows)
        return in_batch_loss(self.scale * requests @ items.T, batch.allowed)


def in_batch_loss(scores_Bx2B: jax.Array, allowed_Bx2B: jax.Array) -> jax.Array:
    """Mean cross-entropy; request b's positive is item b."""
    logits = jnp.where(allowed_Bx2B, scores_Bx2B, -1e30)
    return optax.softmax_cross_entropy_with_integer_labels(logits, np.arange(len(logits))).mean()
