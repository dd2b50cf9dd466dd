"""Chooses whether a CPU trains a network with bfloat16 products, as `nn.products` makes them."""

import functools
import timeit

import jax
import jax.numpy as jnp

from rankcore.nn import products
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress

MIN_SPEEDUP = 1.25  # AVX512-BF16 gives about 2, and a processor that emulates it at most 1.
MIN_FLOPS = 1e9  # Of a forward pass. A smaller step spends its time outside the products.
ROUNDS = 15


@functools.cache
def bfloat16_speedup() -> float:
    """Time both passes of a dense layer, and return how many times as fast bfloat16 is."""

    def passes(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, ...]:
        y, pullback = jax.vjp(products.dense, x, kernel)
        return pullback(y)

    operands = jnp.ones((256, 768)), jnp.ones((768, 768))
    compile_ = functools.partial(devices.jit, gather=False, compiler_options=devices.CPU_LANE)
    programs = compile_(passes), compile_(passes, bfloat16=True)

    def seconds(which: int) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(programs[which](*operands)), number=1)

    # They take turns and the best round counts, so a busy machine misleads neither.
    exact, rounded = zip(*((seconds(0), seconds(1)) for _ in range(ROUNDS)), strict=True)
    return min(exact) / min(rounded)


def bfloat16_pays() -> bool:
    return devices.on_cpu() and bfloat16_speedup() >= MIN_SPEEDUP


def in_bfloat16(workdir: Workdir, precision: str | None, forward_flops: float) -> bool:
    """Return the choice of a run that began with the precision `auto`, and is given no other."""
    if not devices.on_cpu() or precision not in (None, "auto") or forward_flops < MIN_FLOPS:
        return False
    if not workdir.started or workdir.record["config"].get("precision") != "auto":
        return False
    if chosen := workdir.decided("bfloat16", bfloat16_pays):
        progress.say("Training multiplies in bfloat16, which was measured to be faster.")
    return chosen
