"""One phase of training. A batch depends on seed and step alone, so any step can resume."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Mapping
from typing import Any

import jax

from rankcore.config import TrainConfig
from rankcore.errors import RunError
from rankcore.io import files, records
from rankcore.run import logbook
from rankcore.run.weights import WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import allocator, hosts, interrupts, progress, rehearsal
from rankcore.train import budgets, optimizer, steps, timing
from rankcore.train.objective import Objective, Validate

STEPS_BETWEEN_POLLS = 10  # On many hosts, asking the others about signals costs a round trip.
PROFILED_STEPS = range(3, 8)  # After compilation.


@dataclasses.dataclass(frozen=True)
class Summary:
    """A finished phase. Its folder also holds the `best` and `last` weights."""

    phase: int
    steps: int
    best_step: int
    scores: dict[str, float | None]  # On `valid`, of `best` and `last`.
    log: list[logbook.Record]
    seconds: float | None = None  # Of its steps and validations. Formats 1 and 2 lack it.
    triples: int | None = None

    def weights(self, keep: str) -> WeightsId:
        return WeightsId.of_phase(self.phase, keep if self.best_step < self.steps else "last")


def _mean(found: float | Mapping[str, float]) -> float:
    return statistics.fmean(found.values()) if isinstance(found, Mapping) else found


class Phase:
    """Trains an objective, and validates, logs and saves on the way."""

    def __init__(
        self, workdir: Workdir, number: int, title: str, config: TrainConfig, objective: Objective
    ):
        self.workdir, self.number, self.title = workdir, number, title
        self.config, self.objective = config, objective
        self.folder = workdir / f"checkpoints/phase{number}"
        self.stepper = objective.stepper(config, 1)
        self.unread: list[tuple[int, jax.Array, jax.Array]] = []
        self.validations: list[tuple[int, float]] = []
        self.closing = contextlib.ExitStack()
        self.began = time.monotonic()  # A resume moves it back by the time already spent.

    @functools.cached_property
    def checkpoints(self) -> Any:
        from rankcore.train.checkpoints import Checkpoints  # Orbax takes seconds to import.

        return self.closing.enter_context(contextlib.closing(Checkpoints(self.folder)))

    def budget(self, validation_seconds: float) -> int:
        objective = self.objective
        states: list[optimizer.State] = []

        def trial(step: int) -> None:
            state = states.pop() if states else steps.fresh_state(objective.initial)
            states.append(jax.block_until_ready(self.stepper(state, objective.batch(step))[0]))

        costs = objective.steps_per_epoch, objective.forward_flops, trial, validation_seconds
        return self.workdir.decided(
            f"phase{self.number}-steps", lambda: budgets.steps(self.config, *costs)
        )

    def begin(self) -> None:
        objective = self.objective
        self.step, self.state = 0, steps.fresh_state(objective.initial)
        self.log = logbook.Logbook(self.workdir, self.number, -1)
        start, validate = rehearsal.clock(), self.config.validations and objective.validate
        found = validate(self.state.params) if validate else None
        self.steps = self.budget(rehearsal.clock() - start)
        timing.check_affordable(self.config, objective, self.steps)
        progress.say(f"{self.title}: {self.steps:,} steps of {self.config.batch_size} examples.")
        if found is not None:
            loss, _ = self.stepper.accumulate(self.state.params, objective.batch(0))
            self.log.add(0, {"loss": float(loss), "validation": _mean(found)})
            self.record(found)

    def resume(self) -> bool:
        restored = files.exists(self.folder) and self.checkpoints.restore(self.objective.initial)
        if restored:
            self.step, self.state, notes = restored
            self.steps, self.validations = notes["steps"], notes["validations"]
            self.began -= notes.get("seconds", 0)
            self.log = logbook.Logbook(self.workdir, self.number, self.step)
            progress.say(f"{self.title} resumes after step {self.step} of {self.steps}.")
        return bool(restored)

    def due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.steps

    def read_losses(self, leave: int = 0, validation: float | None = None) -> None:
        """Check and log finished steps. Leaving one unread keeps the devices busy."""
        while len(self.unread) > leave:
            step, loss, norm = self.unread.pop(0)
            values = {"loss": float(loss), "gradient_norm": float(norm)}
            if not all(map(math.isfinite, values.values())):
                raise RunError(
                    f"The loss or its gradient is not finite at step {step} "
                    f"of {self.title.lower()}. "
                    "Earlier checkpoints are kept. Try --config.precision=float32, or a lower "
                    "--config.train.learning_rate in a new workdir."
                )
            if validation is not None and not self.unread:
                values["validation"] = validation
            if step == 1 or "validation" in values or self.due(step, self.config.log_every):
                rate = optimizer.learning_rate(
                    self.config, optimizer.span(self.config, self.steps), step - 1
                )
                self.log.add(step, values | {"learning_rate": float(rate)})

    def best(self) -> tuple[int, float | None]:
        """Return the earliest step with the highest validation score."""
        return max(self.validations, key=lambda pair: pair[1], default=(self.steps, None))

    def stalled(self) -> bool:
        since_best = sum(step > self.best()[0] for step, _ in self.validations)
        return self.step < self.steps and since_best >= (self.config.patience or math.inf)

    def validate(self, score_of: Validate) -> None:
        self.stepper.release()
        self.read_losses(leave=1)
        sound = math.isfinite(self.unread[0][1]) and math.isfinite(self.unread[0][2])
        found = score_of(self.state.params) if sound else math.nan
        self.read_losses(validation=_mean(found))
        self.record(found)

    def record(self, found: float | Mapping[str, float]) -> None:
        """Say the scores, and keep the weights if they are the best so far."""
        named = found if isinstance(found, Mapping) else {"score": found}
        shown = ", ".join(f"{name} {score:.4f}" for name, score in named.items())
        progress.say(f"{self.title}, step {self.step}, on valid: {shown}")
        self.validations.append((self.step, _mean(found)))
        if self.best()[0] == self.step < self.steps:
            self.workdir.weights.save(WeightsId.of_phase(self.number, "best"), self.state.params)

    def save(self) -> None:
        self.read_losses()
        self.log.flush()
        seconds = time.monotonic() - self.began
        notes = {"steps": self.steps, "validations": self.validations, "seconds": seconds}
        self.checkpoints.save(self.step, self.state, notes)

    def run(self) -> None:
        if not self.resume():
            self.begin()
        self.objective = dataclasses.replace(self.objective, initial={})  # The state has a copy.
        allocator.release_freed_memory()
        objective, config = self.objective, self.config
        self.stepper.steps = self.steps
        profiled = self.step + PROFILED_STEPS.start
        validate_every = budgets.validate_every(config, self.steps, objective.steps_per_epoch)
        with (
            concurrent.futures.ThreadPoolExecutor(1) as pool,
            interrupts.deferred() as received,
            contextlib.ExitStack() as trace,
        ):
            upcoming = pool.submit(objective.batch, self.step)
            for step in progress.track(range(self.step + 1, self.steps + 1), self.title, self.step):
                if config.profile and step == profiled:
                    trace.enter_context(jax.profiler.trace(self.workdir / "tensorboard"))
                pieces, upcoming = upcoming.result(), pool.submit(objective.batch, step)
                self.state, loss, norm = self.stepper(self.state, pieces)
                self.step = step
                self.unread.append((step, loss, norm))
                self.read_losses(leave=1)
                if step == profiled + len(PROFILED_STEPS):
                    trace.close()
                if objective.validate and self.due(step, validate_every):
                    self.validate(objective.validate)
                    if self.stalled():
                        progress.say(f"{self.title} no longer improves on valid, and ends here.")
                        self.steps = step
                        break
                polled = not hosts.many() or step % STEPS_BETWEEN_POLLS == 0
                number = hosts.highest(max(received, default=0)) if polled else 0
                if number or (step % config.checkpoint_every == 0 and step < self.steps):
                    self.save()
                if number:
                    progress.say(f"Saved step {step} of {self.title.lower()}.")
                    interrupts.stop(number)
            self.finish()

    def finish(self) -> None:
        self.read_losses()
        self.log.flush()
        self.workdir.weights.save(WeightsId.of_phase(self.number, "last"), self.state.params)
        best_step, best = self.best()
        scores = {"best": best, "last": self.validations[-1][1] if self.validations else None}
        cost = time.monotonic() - self.began, self.objective.triples
        log = self.log.phase_records
        finished = Summary(self.number, self.steps, best_step, scores, log, *cost)
        records.save(self.workdir / f"weights/phase{self.number}", finished)
