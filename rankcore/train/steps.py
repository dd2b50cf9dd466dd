"""The compiled parts of a training step, and how many steps a phase gets."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from rankcore import devices, optimizer
from rankcore.config import TrainConfig
from rankcore.devices import Params
from rankcore.errors import UserError

Loss = Callable[[Params, Any], jax.Array]

# What two cores sustain in training. A constant, so that a budget gives the same steps anywhere.
CPU_FLOPS = 60e9


class Stepper:
    """One optimiser step from a batch's pieces, whose losses add up to the batch's."""

    def __init__(self, loss: Loss, config: TrainConfig, steps: int) -> None:
        self.gradient = devices.jit(
            jax.value_and_grad(loss), compiler_options=devices.remat_options(config.remat)
        )
        self.update = devices.jit(
            functools.partial(optimizer.update, config, steps), donate_argnums=0
        )
        self._add = devices.jit(functools.partial(jax.tree.map, jnp.add), donate_argnums=0)

    def accumulate(self, params: Params, pieces: Sequence[Any]) -> tuple[jax.Array, Params]:
        total = self.gradient(params, devices.shard(pieces[0]))
        for piece in pieces[1:]:
            jax.block_until_ready(total)  # Or each queued piece would hold a gradient's memory.
            total = self._add(total, self.gradient(params, devices.shard(piece)))
        return total

    def __call__(
        self, state: optimizer.State, pieces: Sequence[Any]
    ) -> tuple[optimizer.State, jax.Array, jax.Array]:
        """The next state, the loss and the gradient's norm. Consumes `state`."""
        loss, grads = self.accumulate(state.params, pieces)
        state, norm = self.update(state, grads)
        return state, loss, norm


def fresh_state(params: Params) -> optimizer.State:
    """On the devices, and a copy, since steps consume it."""
    return devices.jit(optimizer.initial_state)(devices.replicate(params))


def check_batch(config: TrainConfig, examples: int, section: str = "train") -> None:
    if config.max_steps == 0:
        return
    if not examples:
        raise UserError(
            "There is no training data. Check the `split` column and the notices above."
        )
    if config.batch_size > examples:
        raise UserError(
            f"{section}.batch_size is {config.batch_size}, but there are only {examples} training "
            f"examples. Lower --config.{section}.batch_size."
        )
    if config.batch_size % devices.count():
        raise UserError(
            f"{section}.batch_size {config.batch_size} is not divisible among {devices.count()} "
            f"devices. Set --config.{section}.batch_size to a multiple of {devices.count()}."
        )


def budget(config: TrainConfig, steps_per_epoch: int, forward_flops: float) -> int:
    """A phase's steps. `forward_flops` is the cost of a typical batch's forward pass."""
    if config.max_steps is not None:
        return config.max_steps
    steps = config.epochs * steps_per_epoch
    if config.cpu_minutes is not None and devices.on_cpu():
        steps = min(steps, math.ceil(config.cpu_minutes * 60 * CPU_FLOPS / (3 * forward_flops)))
    return max(steps, 1)
