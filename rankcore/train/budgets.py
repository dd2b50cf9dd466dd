"""How many steps a phase gets."""

import math
import time
from collections.abc import Callable

import numpy as np

from rankcore.config import TrainConfig
from rankcore.runtime import devices, hosts

# What two cores sustain in training. A constant, so that `counted` gives the same steps anywhere.
CPU_FLOPS = 60e9
TIMED_STEPS, TIMED_SECONDS = 30, 4  # Timing stops at either, but not before the third step.


def _step_seconds(step: Callable[[int], object]) -> float:
    """The median, since the first step compiles and others may."""
    step(0)
    seconds: list[float] = []
    while len(seconds) < 3 or hosts.agree(
        len(seconds) < TIMED_STEPS and sum(seconds) < TIMED_SECONDS
    ):
        start = time.perf_counter()
        step(len(seconds) + 1)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def steps(
    config: TrainConfig,
    steps_per_epoch: int,
    forward_flops: float,
    trial: Callable[[int], object],
    validation_seconds: float,
) -> int:
    """`trial` takes a step that is thrown away; `forward_flops` is its forward pass's cost."""
    if config.max_steps is not None:
        return config.max_steps
    most = max(config.epochs * steps_per_epoch, 1)
    if config.cpu_minutes is None or not devices.on_cpu():
        return most
    seconds = config.cpu_minutes * 60
    if config.budget == "counted":
        affordable = seconds * CPU_FLOPS / (3 * forward_flops)
    else:
        validating = validation_seconds * (1 + (config.validations or 1))
        affordable = max(seconds - validating, seconds / 2) / _step_seconds(trial)
    return hosts.agree(max(1, min(most, math.ceil(affordable))))
