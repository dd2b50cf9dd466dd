"""One data-parallel mesh over every device of every host."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rankcore.runtime import hosts

T = TypeVar("T")
Params = dict[str, Any]

# Options of XLA's CPU compiler. It would drop the barriers that remat, dropout and dense layers
# rely on, and use half of AVX-512's width.
CPU_GRADIENT = {
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
}
# For a program of which each core runs its own: its steps stay whole and in order.
CPU_LANE = CPU_GRADIENT | {
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def count() -> int:
    return jax.device_count()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_tpu() -> bool:
    return jax.default_backend() == "tpu"


def compute_dtype(precision: str | None) -> str:
    return precision or ("float32" if on_cpu() else "bfloat16")


def inference_tokens(configured: int | None) -> int:
    """Tokens per device and call: what fits a CPU's cache, or what fills an accelerator."""
    return configured or (1024 if on_cpu() else 32768)


def gradient_options() -> dict[str, Any] | None:
    return CPU_GRADIENT if on_cpu() else None


def sharding(*axes: str | None) -> NamedSharding:
    mesh = Mesh(np.array(jax.devices()), ("data",), (AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*axes))


def _place(array: Any, target: NamedSharding) -> jax.Array:
    if hosts.many():
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, target, array.__getitem__)
    return jax.device_put(array, target)


def replicate(tree: T) -> T:
    """Copies arrays that every host holds to every device."""
    target = sharding()
    return jax.tree.map(lambda array: _place(array, target), tree)


def shard(tree: T) -> T:
    """Splits arrays that every host holds along their first axis, where it divides evenly."""
    split, whole = sharding("data"), sharding()
    return jax.tree.map(
        lambda array: _place(array, split if array.ndim and not len(array) % count() else whole),
        tree,
    )


def jit(function: Callable[..., Any], *, gather: bool = True, **options: Any) -> Any:
    """`jax.jit` with true float32 products and, if `gather`, results that every host can read."""

    @functools.wraps(function)
    def precise(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args)

    if gather:
        options["out_shardings"] = sharding()
    return jax.jit(precise, **options)


@jax.jit
def _bit_sums(tree: Any) -> jax.Array:
    leaves = jax.tree.leaves(tree)
    return jnp.stack([jax.lax.bitcast_convert_type(leaf, jnp.uint32).sum() for leaf in leaves])


def checksum(tree: Any) -> list[int]:
    """One number for each 32-bit array of the tree, computed where the array lies."""
    return np.asarray(_bit_sums(tree)).tolist()
