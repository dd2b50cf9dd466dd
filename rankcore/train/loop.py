"""The one training loop. A batch depends on seed and step alone, so any step can resume."""

import concurrent.futures
import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax

from rankcore import devices, files, logbook, optimizer, progress, signals, steps, store
from rankcore.config import TrainConfig
from rankcore.devices import Params
from rankcore.errors import RunError
from rankcore.workdir import Workdir

STEPS_BETWEEN_POLLS = 10  # On many hosts, asking the others about signals costs a round trip.
PROFILED_STEPS = range(3, 8)  # After compilation.


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a model gives the loop."""

    initial: Params
    loss: steps.Loss
    batch: Callable[[int], Sequence[Any]]  # The pieces of the batch after so many steps.
    steps_per_epoch: int
    forward_flops: float
    validate: Callable[[Params], float] | None  # Higher is better.


@dataclasses.dataclass(frozen=True)
class Summary:
    """A finished phase. Its folder also holds the `best` and `last` weights."""

    phase: int
    steps: int
    best_step: int
    scores: dict[str, float | None]  # On `valid`, of `best` and `last`.
    log: list[logbook.Record]

    def weights(self, keep: str) -> str:
        return f"phase{self.phase}/{keep if self.best_step < self.steps else 'last'}"


class _Phase:
    def __init__(self, workdir: Workdir, number: int, config: TrainConfig, objective: Objective):
        from rankcore.checkpoints import Checkpoints  # Orbax takes seconds to import.

        self.workdir, self.number, self.config, self.objective = workdir, number, config, objective
        self.checkpoints = Checkpoints(workdir / f"checkpoints/phase{number}")
        if restored := self.checkpoints.restore(objective.initial):
            self.step, self.state, notes = restored
            self.steps = notes["steps"]
            progress.say(f"Resuming phase {number} after step {self.step} of {self.steps}.")
        else:
            self.step, self.state = 0, steps.fresh_state(objective.initial)
            self.steps = steps.budget(config, objective.steps_per_epoch, objective.forward_flops)
            progress.say(f"Phase {number}: {self.steps:,} steps of {config.batch_size} examples.")
            notes = {"validations": []}
        self.validations: list[tuple[int, float]] = notes["validations"]
        self.log = logbook.Logbook(workdir, number, self.step)
        self.unread: list[tuple[int, jax.Array, jax.Array]] = []

    def due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.steps

    def read_losses(self, leave: int = 0, validation: float | None = None) -> None:
        """Checks and logs finished steps. Leaving one unread keeps the devices busy."""
        while len(self.unread) > leave:
            step, loss, norm = self.unread.pop(0)
            values = {"loss": float(loss), "gradient_norm": float(norm)}
            if not all(map(math.isfinite, values.values())):
                raise RunError(
                    f"The loss or its gradient is not finite at step {step} "
                    f"of phase {self.number}. "
                    "Earlier checkpoints are kept. Try --config.precision=float32, or a lower "
                    "--config.train.learning_rate in a new workdir."
                )
            if validation is not None and not self.unread:
                values["validation"] = validation
            if step == 1 or "validation" in values or self.due(step, self.config.log_every):
                rate = optimizer.learning_rate(self.config, self.steps, step - 1)
                self.log.add(step, values | {"learning_rate": float(rate)})

    def best(self) -> tuple[int, float | None]:
        """The earliest step with the highest validation score."""
        return max(self.validations, key=lambda pair: pair[1], default=(self.steps, None))

    def validate(self, score_of: Callable[[Params], float]) -> None:
        self.read_losses(leave=1)
        sound = math.isfinite(self.unread[0][1]) and math.isfinite(self.unread[0][2])
        score = score_of(self.state.params) if sound else math.nan
        self.read_losses(validation=score)
        progress.say(f"Phase {self.number}, step {self.step}: validation {score:.4f}")
        self.validations.append((self.step, score))
        if self.best()[0] == self.step < self.steps:
            self.workdir.save_weights(f"phase{self.number}/best", self.state.params)

    def save(self) -> None:
        self.read_losses()
        notes = {"steps": self.steps, "validations": self.validations}
        self.checkpoints.save(self.step, self.state, notes)

    def run(self) -> None:
        objective, config = self.objective, self.config
        stepper = steps.Stepper(objective.loss, config, self.steps)
        title, profiled = f"Training phase {self.number}", self.step + PROFILED_STEPS.start
        validate_every = config.validate_every or objective.steps_per_epoch
        with (
            concurrent.futures.ThreadPoolExecutor(1) as pool,
            signals.deferred() as received,
            contextlib.ExitStack() as trace,
        ):
            upcoming = pool.submit(objective.batch, self.step)
            for step in progress.track(range(self.step + 1, self.steps + 1), title, self.step):
                if config.profile and step == profiled:
                    trace.enter_context(jax.profiler.trace(self.workdir / "tensorboard"))
                pieces, upcoming = upcoming.result(), pool.submit(objective.batch, step)
                self.state, loss, norm = stepper(self.state, pieces)
                self.step = step
                self.unread.append((step, loss, norm))
                self.read_losses(leave=1)
                if step == profiled + len(PROFILED_STEPS):
                    trace.close()
                if objective.validate and self.due(step, validate_every):
                    self.validate(objective.validate)
                polled = not devices.many_hosts() or step % STEPS_BETWEEN_POLLS == 0
                number = devices.highest(max(received, default=0)) if polled else 0
                if number or (step % config.checkpoint_every == 0 and step < self.steps):
                    self.save()
                if number:
                    progress.say(f"Saved step {step} of phase {self.number}.")
                    signals.stop(number)
            self.finish()

    def finish(self) -> None:
        self.read_losses()
        self.workdir.save_weights(f"phase{self.number}/last", self.state.params)
        best_step, best = self.best()
        scores = {"best": best, "last": self.validations[-1][1] if self.validations else None}
        summary = Summary(self.number, self.steps, best_step, scores, self.log.phase_records)
        store.save(self.workdir / f"weights/phase{self.number}", summary)


def train(
    workdir: Workdir, number: int, config: TrainConfig, objective: Callable[[], Objective], key: Any
) -> str:
    """Runs or resumes a phase, unless it is finished, and names the weights that go on.

    `key` is all that its result depends on.
    """
    with workdir.shared(f"weights/phase{number}", key) as folder:
        if not store.holds(folder):
            phase = _Phase(workdir, number, config, objective())
            with contextlib.closing(phase.checkpoints):
                phase.run()
    files.remove(workdir / f"checkpoints/phase{number}")
    summary = store.load(folder, Summary)
    logged = logbook.read(workdir)
    trained_by_another_row = all(record["phase"] != number for record in logged)
    if devices.agree(trained_by_another_row):
        logbook.rewrite(workdir, logged + summary.log)
    return summary.weights(config.keep)
