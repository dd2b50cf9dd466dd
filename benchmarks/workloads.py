"""What the comparisons with PyTorch twins have in common."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax

from rankcore.runtime import devices
from rankcore.train import steps

SCHEDULE_STEPS = 1000


@dataclasses.dataclass(frozen=True)
class Options:
    data: str | None  # None: generated texts and random weights, with no network.
    rounds: int
    batch: int | None = None  # By default small on a CPU, and the paper's on an accelerator.
    engine: str = "jax"  # Of UniTRec's scoring.


@dataclasses.dataclass(frozen=True)
class Peer:
    """One way to run a PyTorch twin, named as in `trimmed bfloat16 compiled`."""

    layout: str
    bfloat16: bool  # Under autocast.
    compiled: bool

    @classmethod
    def named(cls, name: str) -> Self:
        layout = name.removesuffix(" compiled").removesuffix(" bfloat16")
        return cls(layout, " bfloat16" in name, name.endswith(" compiled"))

    @property
    def device(self) -> str:
        return "cpu" if devices.on_cpu() else "cuda"

    def place(self, twin: Any) -> Any:
        """Move a twin to the device, and compile each of its layers if this peer does."""
        import torch

        for layers in twin.modules() if self.compiled else ():
            for layer in layers if isinstance(layers, torch.nn.ModuleList) else ():
                layer.compile()
        return twin.to(self.device)

    def _autocast(self) -> Any:
        import torch

        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)

    def call(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Wrap a function of tensors so that it takes no gradient, and waits for its result."""
        import torch

        def call() -> Any:
            with torch.no_grad(), self._autocast():
                return function().float().cpu().numpy()

        return call

    def steps(
        self, twin: Any, config: Any, loss: Callable[[int], Any], count: int
    ) -> Callable[[int], None]:
        """Return a function that takes a round of `count` optimiser steps, and waits for them."""
        from rankcore.torch.parity import twin_optimizer

        update = twin_optimizer(twin, config, SCHEDULE_STEPS)

        def run(number: int) -> None:
            for step in range(number * count, (number + 1) * count):
                with self._autocast():
                    value = loss(step)
                value.backward()
                update()
            value.item()

        return run


def steps_of_a_round() -> int:
    """Return the steps that are timed together. An accelerator's host works ahead of it."""
    return 1 if devices.on_cpu() else 8


def our_steps(
    loss: Any,
    config: Any,
    params: Any,
    batch: Callable[[int], Any],
    count: int,
    constants: tuple[Any, ...] = (),
    bfloat16: bool = False,
) -> Callable[[int], None]:
    """Return a function that takes a round of `count` of our steps, and waits for them."""
    stepper = steps.Stepper(loss, config, SCHEDULE_STEPS, constants, bfloat16=bfloat16)
    states = [steps.fresh_state(params)]

    def run(number: int) -> None:
        for step in range(number * count, (number + 1) * count):
            states.append(stepper(states.pop(), batch(step))[0])
        jax.block_until_ready(states)

    return run


def padding_note(share: float, bfloat16: bool = False) -> str:
    return f"{share:.0%} padding" + "; in bfloat16" * bfloat16
