"""Losses that read texts only through their vectors, and the gradient that a CPU takes of them.

A CPU compiles slowly and has a small cache. So it encodes a large batch a slice of rows at a time,
and two programs then serve every tower and every size of batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing

MIN_TOKENS, TOKENS_PER_CORE = 512, 256  # Of a slice.
MIN_SLICES = 4  # A smaller batch goes whole, since filling up its last slice would cost too much.
# Only these are kept for the backward pass. The rest is as quick to compute again as to read.
PRODUCTS = jax.checkpoint_policies.dots_saveable


@dataclasses.dataclass(frozen=True)
class TextLoss:
    """Of parameters and a piece, whose field `texts` has a packed stream for each tower."""

    model: nn.Module
    towers: Sequence[str]  # Their names in the parameters.
    of_vectors: Callable[[Params, jax.Array, Any], jax.Array]  # The streams' vectors, joined.
    chunk_rows: int | None = None  # Only so many rows' activations are held at a time.
    train: bool = True

    def vectors(self, params: Params, piece: Any) -> jax.Array:
        streams = zip(self.towers, piece.texts, strict=True)
        return jnp.concatenate(
            [
                encoders.embed(self.model, params[name], packed, self.train, self.chunk_rows)
                for name, packed in streams
            ]
        )

    def __call__(self, params: Params, piece: Any) -> jax.Array:
        return self.of_vectors(params, self.vectors(params, piece), piece)


class Slice(NamedTuple):
    tower: str
    rows: packing.Rows
    pullback: Any  # Holds the activations. None if there was no room for them.


def _slices(rows: packing.Rows, size: int) -> list[packing.Rows]:
    """Without the empty rows at the end. The last is filled up with rows that nothing reads."""
    used = np.flatnonzero((rows.segments >= 0).any(1))[-1] + 1
    return [
        packing.Rows(*(array.take(range(start, start + size), 0, mode="clip") for array in rows))
        for start in range(0, used, size)
    ]


class SlicedGradient:
    """`jax.value_and_grad` of a `TextLoss`, for one device."""

    def __init__(self, loss: TextLoss) -> None:
        def forward(tower: Params, rows: packing.Rows) -> tuple[jax.Array, Any]:
            @functools.partial(jax.checkpoint, policy=PRODUCTS, prevent_cse=False)
            def encode(tower: Params) -> Any:
                return loss.model.apply({"params": tower}, rows, loss.train)

            pullback: Any
            vectors, pullback = jax.vjp(encode, tower)
            pullback.args_res = []  # Or each slice would keep a copy of the weights.
            return vectors, pullback

        def backward(total: Params, tower: Params, pullback: Any, cotangent: Any) -> Params:
            pullback.args_res = [tower]
            return jax.tree.map(jnp.add, total, *pullback(cotangent))

        jit = functools.partial(devices.jit, compiler_options=devices.gradient_options())
        self._loss, self._tokens = loss, max(MIN_TOKENS, TOKENS_PER_CORE * devices.cores())
        self._whole, self._forward = jit(jax.value_and_grad(loss)), jit(forward)
        self._backward = jit(backward, donate_argnums=0)
        self._head = jit(jax.value_and_grad(loss.of_vectors, argnums=(0, 1)))

    def _encode(
        self, params: Params, texts: Mapping[str, packing.Packed]
    ) -> tuple[list[Slice], np.ndarray, np.ndarray]:
        """The slices, the vectors of their slots, and each text's slot."""
        first, room = next(iter(texts.values())).rows, self._loss.chunk_rows or np.inf
        width, slots = first.tokens.shape[1], first.starts.shape[1]
        size = int(min(room, max(1, self._tokens // width)))
        slices: list[Slice] = []
        vectors, places = [], []
        for name, packed in texts.items():
            places.append(packed.places + len(slices) * size * slots)
            for rows in _slices(packed.rows, size):
                encoded, pullback = self._forward(params[name], rows)
                vectors.append(np.asarray(encoded))
                slices.append(Slice(name, rows, pullback if len(vectors) * size <= room else None))
        return slices, np.stack(vectors), np.concatenate(places)

    def __call__(self, params: Params, piece: Any) -> tuple[jax.Array, Params]:
        if sum(packed.rows.tokens.size for packed in piece.texts) < MIN_SLICES * self._tokens:
            return self._whole(params, piece)
        texts = dict(zip(self._loss.towers, jax.tree.map(np.asarray, piece.texts), strict=True))
        slices, vectors, places = self._encode(params, texts)
        by_slot = vectors.reshape(-1, vectors.shape[-1])
        others = {name: part for name, part in params.items() if name not in texts}
        loss, (grads, by_text) = self._head(others, by_slot[places], piece._replace(texts=None))
        cotangents = np.zeros_like(by_slot)
        np.add.at(cotangents, places, by_text)
        grads |= jax.tree.map(jnp.zeros_like, {name: params[name] for name in texts})
        for cotangent in cotangents.reshape(vectors.shape):
            name, rows, pullback = slices.pop(0)
            pullback = pullback or self._forward(params[name], rows)[1]
            grads[name] = self._backward(grads[name], params[name], pullback, cotangent)
            jax.block_until_ready(grads[name])  # Or queued slices would hold their activations.
        return loss, grads
