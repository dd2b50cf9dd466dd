"""Local attention that skips the keys that are too far away to be of a query's turn.

A row is cut into blocks, and a block attends to a window: itself, and a turn's length on each side.
Axes: R rows, E encoder positions, B blocks of a row, W positions of a window, D width.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rankcore.nn import layers

MAX_BLOCK = 64


def around(width: int, reach: int) -> np.ndarray | None:
    """Return the windows' positions, [B, W], for turns whose ends are at most `reach` apart.

    Return None if they would not save half of the row.
    """
    blocks = math.ceil(width / MAX_BLOCK)
    block = math.ceil(width / blocks)
    window = block + 2 * reach
    if 2 * window > width:
        return None
    starts = np.clip(np.arange(blocks) * block - reach, 0, width - window)
    return (starts[:, None] + np.arange(window)).astype(np.int32)


class EncoderLayer(layers.EncoderLayer):
    """An encoder layer that can also attend within turns, by windows."""

    @nn.compact
    def within_turns(
        self, x_RxExD: jax.Array, turns_RxE: jax.Array, windows_BxW: jax.Array
    ) -> jax.Array:
        (rows, width), blocks = turns_RxE.shape, len(windows_BxW)

        def in_blocks(x: jax.Array) -> jax.Array:
            padding = [(0, 0), (0, -width % blocks)] + [(0, 0)] * (x.ndim - 2)
            return jnp.pad(x, padding).reshape(rows * blocks, -1, *x.shape[2:])

        def in_windows(x: jax.Array) -> jax.Array:
            return jax.lax.collapse(x[:, windows_BxW], 0, 2)

        attention = layers.Attention(self.spec, name="attention")
        whole = attention.remember(x_RxExD, x_RxExD)
        memory = layers.Memory(*(in_windows(each.swapaxes(1, 2)).swapaxes(1, 2) for each in whole))
        mask = layers.segment_mask(in_blocks(turns_RxE), in_windows(turns_RxE))
        x = attention(in_blocks(x_RxExD), memory, mask).reshape(rows, -1, self.spec.width)
        return layers.FeedForward(self.spec, name="feed_forward")(x[:, :width])
