"""Times an objective's steps on the device at hand, and refuses a run that a CPU cannot finish."""

import concurrent.futures
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from rankcore.config import TrainConfig
from rankcore.errors import UserError
from rankcore.runtime import devices, hosts, progress, rehearsal
from rankcore.train import budgets, optimizer, steps, text_losses
from rankcore.train.objective import Objective

SECONDS_OF_A_TRIAL = 8  # A CPU takes a part of a step that would last much longer.
# Slower than any CPU, so a run that is short even at this speed need not be timed.
SLOWEST_FLOPS, SLOWEST_STEP_SECONDS = 10e9, 0.05


class TooLong(UserError):
    """A run that would keep a CPU busy for longer than `train.max_cpu_hours`."""


class Trial(NamedTuple):
    spent: float  # Seconds.
    projected: float  # For the whole step, if only a part of it was taken.


class Stopwatch:
    """Takes steps as the loop does, with the next batch made meanwhile. `state` is the latest."""

    def __init__(self, objective: Objective, stepper: steps.Stepper, state: optimizer.State):
        self._objective, self._stepper, self.state = objective, stepper, state
        self._taken, self._pieces = 0, objective.batch(0)

    def _part(self, pieces: Sequence[Any]) -> tuple[Sequence[Any], float]:
        """Return the pieces to time, and their share of the step."""
        affordable = SECONDS_OF_A_TRIAL * budgets.CPU_FLOPS / 2 * devices.cores()
        share = affordable / (3 * self._objective.forward_flops + 1)
        if not devices.on_cpu() or hosts.many() or share > 0.5:
            return pieces, 1.0
        if len(pieces) == 1 and isinstance(self._stepper.gradient, text_losses.SlicedGradient):
            piece, share = text_losses.shortened(pieces[0], share)
            return [piece], share
        kept = pieces[: math.ceil(share * len(pieces))]
        return kept, devices.size(kept) / devices.size(pieces)

    def step(self) -> Trial:
        (pieces, share), start = self._part(self._pieces), time.perf_counter()
        self._taken += 1
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(self._objective.batch, self._taken)
            _, grads = jax.block_until_ready(self._stepper.accumulate(self.state.params, pieces))
            gradient = time.perf_counter() - start
            self.state, _ = jax.block_until_ready(self._stepper.update(self.state, grads))
            self._pieces = upcoming.result()
        spent = time.perf_counter() - start
        return Trial(spent, spent + gradient * (1 / share - 1))

    def measure(self) -> tuple[float, float]:
        """Return the seconds that compiling takes, and those of a typical step."""
        first, trials = self.step(), [self.step(), self.step()]
        while hosts.agree(budgets.is_in_doubt([trial.spent for trial in trials])):
            trials.append(self.step())
        spent, projected = map(statistics.median_low, zip(*trials, strict=True))
        return max(first.spent - spent, 0), projected


def validations(config: TrainConfig, objective: Objective, count: int) -> int:
    """Return how often a phase of `count` steps validates after its start."""
    every = budgets.validate_every(config, count, objective.steps_per_epoch)
    return math.ceil(count / every) if objective.validate else 0


def check_affordable(
    config: TrainConfig, objective: Objective, count: int, phases: int = 1
) -> None:
    """Raise `TooLong` if so many phases of `count` steps would pass the limit on this CPU."""
    if config.max_cpu_hours is None or not devices.on_cpu() or rehearsal.current():
        return
    limit, step_flops = 3600 * config.max_cpu_hours, 3 * objective.forward_flops + 1
    validating = validations(config, objective, count) * objective.validation_flops
    as_steps = phases * (count + validating / step_flops)
    if as_steps * max(step_flops / SLOWEST_FLOPS, SLOWEST_STEP_SECONDS) <= limit:
        return
    progress.say("Timing a few steps, since this may take long on a CPU.")
    stepper = objective.stepper(config, count)
    _, each = Stopwatch(objective, stepper, steps.fresh_state(objective.initial)).measure()
    if hosts.agree(as_steps * each > limit):
        raise TooLong(
            f"This run would take about {progress.duration(as_steps * each)} on this CPU, for "
            f"{phases * count:,} steps. {devices.unused_accelerator() or 'Use a GPU or TPU.'} "
            "Or lower --config.train.epochs or --config.train.max_steps; --mode=plan shows what "
            "that costs. To run it here as it is, pass --config.train.max_cpu_hours=None."
        )
