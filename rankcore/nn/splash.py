"""Attention by the TPU's fused kernel, which skips the blocks that the mask hides.

It has been interpreted and lowered but never run on a TPU, so RANKJAX_ATTENTION=splash must ask
for it. Axes: R rows, H heads, Q query positions, K key positions, F features of a head.
"""

import os

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from rankcore.runtime import devices

BLOCK = 128


def suits(mask_RxQxK: jax.Array) -> bool:
    if os.environ.get("RANKJAX_ATTENTION") != "splash" or not devices.on_tpu():
        return False
    rows, queries, keys = mask_RxQxK.shape
    return not (rows % devices.count() or queries % BLOCK or keys % BLOCK)


def attend(
    scaled_RxHxQxF: jax.Array,
    keys_RxHxKxF: jax.Array,
    values_RxHxKxF: jax.Array,
    mask_RxQxK: jax.Array,
    interpret: bool = False,
) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention

    def of_row(
        queries: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array
    ) -> jax.Array:
        with jax.ensure_compile_time_eval():  # Or it traces a flag that it then branches on.
            kernel = splash_attention.make_splash_mha_single_device(mask[None], interpret=interpret)
        return kernel(queries, keys, values)

    # The kernel takes no query with nothing to see. A zero query that sees all gets the mean value.
    blind_RxQx1 = ~mask_RxQxK.any(-1, keepdims=True)
    queries = jnp.where(blind_RxQx1[:, None], 0, scaled_RxHxQxF)
    by_rows = PartitionSpec("data")
    return jax.shard_map(
        jax.vmap(of_row),
        mesh=devices.sharding().mesh,
        in_specs=by_rows,
        out_specs=by_rows,
        check_vma=False,
    )(queries, keys_RxHxKxF, values_RxHxKxF, mask_RxQxK | blind_RxQx1)
