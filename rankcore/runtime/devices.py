"""One data-parallel mesh over every device of every host."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rankcore.runtime import hosts, machine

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
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
}
BEFORE_AMPERE = ("5.", "6.", "7.")  # These GPUs, such as the T4, only emulate bfloat16.
INFERENCE_BYTES_PER_TOKEN = 2**19  # Over twice what a base-size layer needs in rows of 1,024.
INSTALL_ADVICE = {
    "gpu": "Install the `cuda` extra, or `cuda12` for a driver before 580 or a GPU before the T4.",
    "tpu": "Install the `tpu` extra, and end any other process that holds the TPU.",
}


def count() -> int:
    return jax.device_count()


def cores() -> int:
    return machine.cores()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _reported_memory() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def memory() -> int:
    """Return the bytes that JAX may use on one device. A CPU's devices share the host's RAM."""
    own = _reported_memory() or machine.memory() // jax.local_device_count()
    return _agreed_megabytes(own // 10**6) * 10**6


@functools.cache
def _agreed_megabytes(own: int) -> int:
    """Return the least of the hosts' values, since all must compile the same shapes."""
    return -hosts.highest(-own)


def compute_dtype(precision: str | None) -> str:
    """Return the precision that was asked for, or bfloat16 where the device computes in it."""
    if precision and precision != "auto":
        return precision
    if on_cpu():
        return "float32"
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return "float32" if capability.startswith(BEFORE_AMPERE) else "bfloat16"


def inference_tokens(configured: int | None) -> int:
    """Return the tokens per device and call: what fits a CPU's cache, or fills an accelerator."""
    if configured or on_cpu():
        return configured or 1024
    return min(32768, 1 << (memory() // INFERENCE_BYTES_PER_TOKEN).bit_length() - 1)


def unused_accelerator() -> str | None:
    """Return a sentence on why JAX computes on the CPU of a machine that has an accelerator."""
    if not on_cpu() or not (kind := machine.accelerator()):
        return None
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return f"This machine has a {kind.upper()}, but JAX_PLATFORMS=cpu hides it from JAX."
    return f"This machine has a {kind.upper()}, but JAX cannot use it. {INSTALL_ADVICE[kind]}"


def describe(precision: str | None) -> str:
    """Return the line with which a run names its devices and precision."""
    kind = f"CPU ({cores()} of its cores)" if on_cpu() else jax.devices()[0].device_kind
    spread = f" on {jax.process_count()} hosts" if hosts.many() else ""
    line = (
        f"Devices: {count()} x {kind}{spread}, with {memory() / 1e9:.1f} GB each. "
        f"Precision: {compute_dtype(precision)}."
    )
    return "\n".join(filter(None, [line, unused_accelerator()]))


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
    """Copy arrays that every host holds to every device."""
    target = sharding()
    return jax.tree.map(lambda array: _place(array, target), tree)


def shard(tree: T) -> T:
    """Split arrays that every host holds along their first axis, where it divides evenly."""
    split, whole = sharding("data"), sharding()
    return jax.tree.map(
        lambda array: _place(array, split if array.ndim and not len(array) % count() else whole),
        tree,
    )


def on_lone_cpu() -> bool:
    return on_cpu() and count() == 1


def as_arguments(tree: T) -> T:
    """Shard a program's inputs. A lone CPU takes them as they are, without a call for each."""
    return tree if on_lone_cpu() else shard(tree)


def jit(
    function: Callable[..., Any], *, gather: bool = True, bfloat16: bool = False, **options: Any
) -> Any:
    """Compile with true float32 products and, if `gather`, results that every host can read.

    With `bfloat16`, a CPU rounds the operands of the layers' products.
    """

    @functools.wraps(function)
    def precise(*args: Any) -> Any:
        with jax.default_matmul_precision("bfloat16" if bfloat16 else "highest"):
            return function(*args)

    if gather:
        options["out_shardings"] = sharding()
    return jax.jit(precise, **options)


def size(tree: Any) -> int:
    """Return the bytes of the tree's arrays."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def working_bytes(jitted: Any, *arguments: Any) -> int:
    """Return the bytes of a call's results and temporaries on one device, by XLA's analysis."""
    found = jitted.lower(*arguments).compile().memory_analysis()
    return found.temp_size_in_bytes + found.output_size_in_bytes


def _bit_sums(tree: Any) -> list[Any]:
    return [leaf.reshape(-1).view(np.uint32).sum(dtype=np.uint32) for leaf in jax.tree.leaves(tree)]


def checksum(tree: Any) -> list[int]:
    """Return one number for each 32-bit array of the tree, computed where the array lies."""
    sums = _bit_sums(jax.device_get(tree)) if on_cpu() else jax.jit(_bit_sums)(tree)
    return list(map(int, jax.device_get(sums)))
