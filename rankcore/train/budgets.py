"""How many steps a phase gets."""

import math
import statistics
import time
from collections.abc import Callable

from rankcore.config import TrainConfig
from rankcore.runtime import background, devices, hosts

# What two cores sustain in training. A constant, so that `counted` gives the same steps anywhere.
CPU_FLOPS = 60e9
TIMED_STEPS, TIMED_SECONDS = 30, 4  # Timing stops at either, but not before the third step.
UNSTEADY_STEPS = 9  # It goes on up to these while most steps are far slower than the quickest.


def is_in_doubt(seconds: list[float], enough: float = 0) -> bool:
    """Return whether more steps must be timed, to tell if they are within `enough` seconds."""
    usual = statistics.median(seconds)
    if 2 * usual <= enough:
        return False
    if usual > 1.5 * min(seconds) and len(seconds) < UNSTEADY_STEPS:  # Some may have compiled.
        return True
    return len(seconds) < TIMED_STEPS and sum(seconds) < TIMED_SECONDS


def _step_seconds(step: Callable[[int], object], enough: float) -> float:
    """Return the median, since the first step compiles and others may."""
    step(0)
    seconds: list[float] = []
    while len(seconds) < 3 or hosts.agree(is_in_doubt(seconds, enough)):
        start = time.perf_counter()
        step(len(seconds) + 1)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _undisturbed_seconds(step: Callable[[int], object], enough: float) -> float:
    """Time steps again after the background's jobs, unless they are quick enough beside them."""
    disturbed, seconds = hosts.highest(int(background.is_busy())), _step_seconds(step, enough)
    if disturbed and hosts.agree(seconds > enough):
        background.wait()
        return _step_seconds(step, enough)
    return seconds


def uncapped(config: TrainConfig, steps_per_epoch: int) -> int:
    """Return the steps of a phase that has no limit in minutes."""
    return max(config.epochs * steps_per_epoch, 1) if config.max_steps is None else config.max_steps


def is_capped(config: TrainConfig) -> bool:
    return config.max_steps is None and config.cpu_minutes is not None and devices.on_cpu()


def validate_every(config: TrainConfig, steps: int, steps_per_epoch: int) -> int:
    evenly = config.validations and math.ceil(steps / config.validations)
    return config.validate_every or evenly or steps_per_epoch


def steps(
    config: TrainConfig,
    steps_per_epoch: int,
    forward_flops: float,
    trial: Callable[[int], object],
    validation_seconds: float,
) -> int:
    """Return a phase's steps. `trial` takes one, of `forward_flops`, that is thrown away."""
    most = uncapped(config, steps_per_epoch)
    if config.cpu_minutes is None or not is_capped(config):
        return most
    seconds = config.cpu_minutes * 60
    if config.budget == "counted":
        affordable = seconds * CPU_FLOPS / (3 * forward_flops)
    else:
        validating = validation_seconds * (1 + (config.validations or 1))
        left = max(seconds - validating, seconds / 2)
        affordable = left / _undisturbed_seconds(trial, left / most)
    return hosts.agree(max(1, min(most, math.ceil(affordable))))
