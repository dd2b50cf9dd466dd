"""The compiled parts of a training step."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.config import TrainConfig
from rankcore.errors import NothingToLearn, UserError
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.train import lean, optimizer
from rankcore.train.text_losses import SlicedGradient, TextLoss

Loss = Callable[..., jax.Array]  # Of the parameters, a piece of a batch, and any constants.


def _gradient(loss: Loss, bfloat16: bool) -> Any:
    if isinstance(loss, TextLoss) and devices.on_lone_cpu():
        return SlicedGradient(loss, bfloat16)
    options = devices.gradient_options()
    return devices.jit(jax.value_and_grad(loss), bfloat16=bfloat16, compiler_options=options)


class Stepper:
    """One optimiser step from a batch's pieces, whose losses add up to the batch's."""

    def __init__(
        self,
        loss: Loss,
        config: TrainConfig,
        steps: int,
        constants: tuple[Any, ...] = (),
        groups: optimizer.Groups = optimizer.USUAL_GROUPS,
        bfloat16: bool = False,
    ) -> None:
        self.steps, self._config, self._constants = steps, config, devices.replicate(constants)
        self.gradient, self._lean = _gradient(loss, bfloat16), lean.LeanGradient(loss, bfloat16)
        update = functools.partial(optimizer.update, config, groups=groups)
        self._update = devices.jit(update, donate_argnums=1)
        self._add = devices.jit(functools.partial(jax.tree.map, jnp.add), donate_argnums=0)

    def _is_lean(self, params: Params) -> bool:
        whole = devices.on_cpu() and not isinstance(self.gradient, SlicedGradient)
        return whole and devices.size(params) >= lean.FROM_BYTES

    def _recycle(self, grads: Params) -> None:
        if self._is_lean(grads):
            self._lean.used.append(grads)

    def accumulate(self, params: Params, pieces: Sequence[Any]) -> tuple[jax.Array, Params]:
        gradient = self._lean if self._is_lean(params) else self.gradient
        total = gradient(params, devices.as_arguments(pieces[0]), *self._constants)
        for piece in pieces[1:]:
            jax.block_until_ready(total)  # Or each queued piece would hold a gradient's memory.
            loss, grads = gradient(params, devices.as_arguments(piece), *self._constants)
            total = self._add(total, (loss, grads))
            self._recycle(grads)
            del grads  # Or it would be held while the next piece's is made.
        return total

    def device_bytes(self, state: optimizer.State, pieces: Sequence[Any]) -> int:
        """Return what this step needs of one device, by XLA's analysis of its programs."""
        piece = max(pieces, key=devices.size)
        arguments = state.params, devices.as_arguments(piece), *self._constants
        if isinstance(self.gradient, SlicedGradient):
            own = self.gradient.device_bytes(state.params, piece)
        elif self._is_lean(state.params):
            own = self._lean.device_bytes(*arguments)
        else:
            own = devices.working_bytes(self.gradient, *arguments)
        summed = devices.size(state.params) * (len(pieces) > 1)
        return devices.size((state, self._constants)) + own + summed

    def update(self, state: optimizer.State, grads: Params) -> tuple[optimizer.State, jax.Array]:
        # The span is an argument, so that a budget can be settled after the step is compiled.
        return self._update(optimizer.span(self._config, self.steps), state, grads)

    def __call__(
        self, state: optimizer.State, pieces: Sequence[Any]
    ) -> tuple[optimizer.State, jax.Array, jax.Array]:
        """Return the next state, the loss and the gradient's norm. This consumes `state`."""
        loss, grads = self.accumulate(state.params, pieces)
        state, norm = self.update(state, grads)
        self._recycle(grads)
        return state, loss, norm

    def release(self) -> None:
        """Free the memory that is kept between steps, for other work to use."""
        self._lean.used.clear()


def fresh_state(params: Params) -> optimizer.State:
    """Return a state on the devices. It holds a copy of `params`, since steps consume it."""
    shapes = jax.eval_shape(optimizer.initial_state, params)  # Compiling it would take a second.
    adam = jax.tree.map(lambda each: np.broadcast_to(each.dtype.type(0), each.shape), shapes.adam)
    # One array at a time, or the host would hold a second copy of the whole state.
    return jax.tree.map(
        lambda each: jax.block_until_ready(devices.replicate(np.array(each))),
        optimizer.State(params, adam),
    )


def check_batch(config: TrainConfig, examples: int, section: str = "train") -> None:
    if config.max_steps == 0:
        return
    if not examples:
        raise NothingToLearn(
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
