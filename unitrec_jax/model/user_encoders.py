"""How the bi-encoder baselines make one vector of a user's encoded turns.

Axes: B users, T turns (oldest first, padding last), D width.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rankcore.nn import dropout, layers

DEPTH = 2


def _last(states_BxTxD: jax.Array, present_BxT: jax.Array) -> jax.Array:
    return states_BxTxD[jnp.arange(len(present_BxT)), present_BxT.sum(1) - 1]


class UserEncoder(nn.Module):
    architecture: str
    layer: layers.LayerSpec

    @nn.compact
    def __call__(
        self, turns_BxTxD: jax.Array, present_BxT: jax.Array, keys_B: jax.Array | None = None
    ) -> jax.Array:
        if self.architecture == "gru4rec":
            states: Any = nn.RNN(nn.GRUCell(self.layer.width, name="gru"))(turns_BxTxD)
            return _last(states, present_BxT)
        if self.architecture in ("sasrec", "bert4rec"):
            return self._attend(turns_BxTxD, present_BxT, keys_B)
        return (turns_BxTxD * present_BxT[..., None]).sum(1) / present_BxT.sum(1, keepdims=True)

    def _attend(self, x: jax.Array, present: jax.Array, keys_B: jax.Array | None) -> jax.Array:
        if self.architecture == "bert4rec":
            # It reads the next item off a mask token after the last turn.
            x = jnp.pad(x, [(0, 0), (0, 1), (0, 0)])
            present = jnp.pad(present, [(0, 0), (0, 1)])
            is_mask = jnp.arange(present.shape[1]) == present.sum(1, keepdims=True)
            x = jnp.where(
                is_mask[..., None], self.param("mask", layers.INIT, (self.layer.width,)), x
            )
            present |= is_mask
        turns = jnp.arange(present.shape[1])
        visible = present[:, None] & (
            turns[:, None] >= turns if self.architecture == "sasrec" else True
        )
        x = self.layer.norm("norm")(x + self.layer.table(len(turns), "positions")(turns))
        keys = None if keys_B is None else dropout.combine(keys_B[:, None], turns)
        for depth in range(DEPTH):
            noise = None if keys is None else layers.Noise(keys, keys)
            x = layers.EncoderLayer(self.layer, name=f"layer_{depth}")(x, x, visible, noise)
        self.sow("intermediates", "states", x)
        # LayerNorm's outputs have length sqrt(D), which would saturate the softmax at the start.
        return _last(x, present).astype(jnp.float32) / self.layer.width**0.5
