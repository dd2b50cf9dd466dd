"""Losses that read texts only through their vectors, and the gradient that a CPU takes of them.

A CPU compiles slowly and has a small cache. So it encodes a large batch a slice of rows at a time,
and a few programs then serve every tower and every size of batch. Slices run side by side, in a
lane for each core: cores that share one slice spend a third of their time on each other.
"""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import encoders, products
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.train import slices
from rankcore.train.slices import Slice

# A smaller batch goes whole, since filling up its last slice would cost too much.
MIN_TOKENS = 2048


@dataclasses.dataclass(frozen=True)
class TextLoss:
    """A loss of parameters and a piece, whose field `texts` has a packed stream for each tower."""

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


def _goes_whole(piece: Any) -> bool:
    return sum(packed.rows.tokens.size for packed in piece.texts) < MIN_TOKENS


def _used_rows(packed: packing.Packed) -> int:
    return int(np.flatnonzero((packed.rows.segments >= 0).any(1))[-1]) + 1


def shortened(piece: Any, share: float) -> tuple[Any, float]:
    """Return, for timing, a piece with about that share of the rows, and the share that it has."""
    texts = []
    for packed in piece.texts:
        width, slots = packed.rows.tokens.shape[1], packed.rows.starts.shape[1]
        count = max(round(share * _used_rows(packed)), MIN_TOKENS // width, 1)
        rows = packing.Rows(*(array[:count] for array in packed.rows))
        texts.append(packing.Packed(rows, packed.places % (count * slots)))
    kept, whole = (sum(map(_used_rows, each)) for each in (texts, piece.texts))
    return piece._replace(texts=tuple(texts)), kept / whole


class SlicedGradient:
    """`jax.value_and_grad` of a `TextLoss`, for one device."""

    def __init__(self, loss: TextLoss, bfloat16: bool = False) -> None:
        def forward(tower: Params, rows: packing.Rows) -> tuple[jax.Array, Any]:
            @functools.partial(jax.checkpoint, policy=products.KEPT, prevent_cse=False)
            def encode(tower: Params) -> Any:
                return loss.model.apply({"params": tower}, rows, loss.train)

            pullback: Any
            vectors, pullback = jax.vjp(encode, tower)
            pullback.args_res = []  # Or each slice would keep a copy of the weights.
            return vectors, pullback

        def backward(total: Params, tower: Params, pullback: Any, cotangent: Any) -> Params:
            pullback.args_res = [tower]
            return jax.tree.map(jnp.add, total, *pullback(cotangent))

        jit = functools.partial(
            devices.jit, bfloat16=bfloat16, compiler_options=devices.CPU_GRADIENT
        )
        in_lane = functools.partial(jit, compiler_options=devices.CPU_LANE)
        self._loss, self._whole = loss, jit(jax.value_and_grad(loss))
        self._forward, self._backward = in_lane(forward), in_lane(backward, donate_argnums=0)
        self._head = jit(jax.value_and_grad(loss.of_vectors, argnums=(0, 1)))
        self._zeros = jit(functools.partial(jax.tree.map, jnp.zeros_like))
        self._sum = jit(functools.partial(jax.tree.map, jnp.add), donate_argnums=0)

    def _encode(self, params: Params, lane: Sequence[Slice]) -> list[np.ndarray]:
        """Return the vector of each slot of each slice."""
        found = []
        for part in lane:
            vectors, pullback = self._forward(params[part.tower], part.rows)
            part.pullback = pullback if part.kept else None
            found.append(np.asarray(vectors).reshape(part.rows.starts.size, -1))
            del pullback  # Or it would be held while the next slice's is made.
        return found

    def _pull_back(self, params: Params, lane: Sequence[tuple[Slice, np.ndarray]]) -> Params:
        """Return the gradients of the towers that the lane's slices belong to."""
        totals: Params = {}
        for part, cotangent in lane:
            tower = params[part.tower]
            total = totals.get(part.tower) or self._zeros(tower)
            pullback = part.pullback or self._forward(tower, part.rows)[1]
            part.pullback = None
            by_row = cotangent.reshape(*part.rows.starts.shape, -1)
            totals[part.tower] = self._backward(total, tower, pullback, by_row)
            jax.block_until_ready(totals)  # Or queued slices would hold their activations.
        return totals

    def device_bytes(self, params: Params, piece: Any) -> int:
        """Return the memory of a call: the kept slices, and each lane's slice and gradient."""
        if _goes_whole(piece):
            return devices.working_bytes(self._whole, params, piece)
        texts = dict(zip(self._loss.towers, piece.texts, strict=True))
        lanes, _ = slices.cut(texts, self._loss.chunk_rows, devices.cores())
        parts = [part for lane in lanes for part in lane]
        largest = max(parts, key=lambda part: part.rows.tokens.size)
        tower, rows = params[largest.tower], largest.rows
        each = devices.size(self._forward.eval_shape(tower, rows)) / rows.tokens.size
        kept = int(each * sum(part.rows.tokens.size for part in parts if part.kept))
        lane = devices.working_bytes(self._forward, tower, rows) + devices.size(tower)
        return kept + len(lanes) * lane + devices.size(params)

    def __call__(self, params: Params, piece: Any) -> tuple[jax.Array, Params]:
        if _goes_whole(piece):
            return self._whole(params, piece)
        texts = dict(zip(self._loss.towers, jax.tree.map(np.asarray, piece.texts), strict=True))
        others = {name: part for name, part in params.items() if name not in texts}
        # Lanes have fixed shares, so that sums come in one order and a resume is exact.
        lanes, places = slices.cut(texts, self._loss.chunk_rows, devices.cores())
        with concurrent.futures.ThreadPoolExecutor(len(lanes)) as pool:
            encoded = pool.map(functools.partial(self._encode, params), lanes)
            vectors = [each for lane in encoded for each in lane]
            by_slot = np.concatenate(vectors)
            loss, (grads, by_text) = self._head(others, by_slot[places], piece._replace(texts=None))
            cotangents = np.zeros_like(by_slot)
            np.add.at(cotangents, places, by_text)
            by_slice = iter(np.split(cotangents, np.cumsum(list(map(len, vectors)))))
            shares = [[(part, next(by_slice)) for part in lane] for lane in lanes]
            for totals in pool.map(functools.partial(self._pull_back, params), shares):
                for name, total in totals.items():
                    grads[name] = self._sum(grads[name], total) if name in grads else total
        return loss, grads
