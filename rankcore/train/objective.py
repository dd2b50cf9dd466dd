"""What a model gives the training loop."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rankcore.config import TrainConfig
from rankcore.runtime.devices import Params
from rankcore.train import optimizer, steps

# A score, or one for each task, of which the mean counts. Higher is better.
Validate = Callable[[Params], float | Mapping[str, float]]


@dataclasses.dataclass(frozen=True)
class Objective:
    """A model's weights, loss and batches, and how to validate it."""

    initial: Params
    loss: steps.Loss
    batch: Callable[[int], Sequence[Any]]  # The pieces of the batch after so many steps.
    steps_per_epoch: int
    forward_flops: float  # Of a typical batch.
    validate: Validate | None
    constants: tuple[Any, ...] = ()  # Further arguments of the loss, such as frozen weights.
    groups: optimizer.Groups = optimizer.USUAL_GROUPS
    triples: int | None = None  # How many it trains on, if that is its kind of example.
    validation_flops: float = 0.0  # Where they are many, as when it indexes a catalogue.
    bfloat16: bool = False  # Whether a CPU multiplies in it, as `precision.in_bfloat16` decides.

    def stepper(self, config: TrainConfig, count: int) -> steps.Stepper:
        return steps.Stepper(self.loss, config, count, self.constants, self.groups, self.bfloat16)
