"""The settings that every model has."""

import dataclasses
from typing import ClassVar, Literal

from rankcore.config.keys import setting


@dataclasses.dataclass
class TrainConfig:
    """The settings of the training loop and its optimiser, which hold for each phase."""

    batch_size: int = setting(64, low=1)
    learning_rate: float = setting(2e-5, low=0)
    epochs: int = setting(1, low=1)
    max_steps: int | None = setting(None, low=0)  # Per phase; replaces `epochs` and `cpu_minutes`.
    cpu_minutes: float | None = setting(None, low=0)  # On a CPU, caps a phase's steps.
    warmup_share: float = setting(0.1, low=0, high=1)
    max_warmup_steps: int | None = setting(None, low=0)
    schedule: Literal["linear", "cosine"] = "linear"
    beta2: float = setting(0.999, low=0, high=1)
    epsilon: float = setting(1e-8, low=0)
    legacy_adam: bool = False  # Epsilon before bias correction, as in old transformers.
    weight_decay: float = setting(0.01, low=0)
    clip_norm: float = setting(1.0, low=0)
    validate_every: int | None = setting(None, low=1)  # Default: after each epoch.
    keep: Literal["best", "last"] = "best"
    checkpoint_every: int = setting(500, low=1, execution=True)
    log_every: int = setting(10, low=1, execution=True)
    chunk_tokens: int | None = setting(None, low=1, execution=True)  # Per device and backward pass.
    remat: bool = setting(False, execution=True)
    profile: bool = setting(False, execution=True)
    fresh_learning_rate: float | None = setting(None, low=0)  # Of weights that are not pretrained.
    validations: int | None = setting(None, low=1)  # At step 0, and so many times after it.
    patience: int | None = setting(None, low=1)  # Validations without a new best that end a phase.
    budget: Literal["counted", "measured"] = "counted"  # How `cpu_minutes` becomes steps.
    max_cpu_hours: float | None = setting(24.0, low=0, execution=True)  # A longer run is refused.
    trackers: tuple[Literal["mlflow", "wandb"], ...] = setting((), execution=True)

    def shortened(self, share: float) -> "TrainConfig":
        """Return the same training with that share of its epochs, steps and minutes."""
        return dataclasses.replace(
            self,
            epochs=max(1, round(share * self.epochs)),
            max_steps=self.max_steps and max(1, round(share * self.max_steps)),
            cpu_minutes=self.cpu_minutes and share * self.cpu_minutes,
        )


@dataclasses.dataclass
class StudyConfig:
    """Which runs `--mode=study` makes."""

    rows: tuple[str, ...] = setting((), execution=True)  # Default, as with `all`: every row.
    seeds: tuple[int, ...] = setting((), execution=True)  # Default: `seed`.
    sweep: str = setting("", execution=True)  # `KEY=A,B;KEY=C,D` makes a row of each combination.


@dataclasses.dataclass(frozen=True)
class Execution:
    """How a model is run. None of it defines the experiment."""

    precision: str | None = setting(None, execution=True)
    chunk_tokens: int | None = setting(None, execution=True)
    engine: str = setting("jax", execution=True)


@dataclasses.dataclass
class RunConfig:
    """The base of every model's config."""

    family: ClassVar[str]

    seed: int = setting(0, low=0, high=2**31 - 1)
    precision: Literal["auto", "float32", "bfloat16"] | None = setting(None, execution=True)
    chunk_tokens: int | None = setting(None, low=1, execution=True)  # Per device, at inference.
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    study: StudyConfig = dataclasses.field(default_factory=StudyConfig)
    engine: Literal["auto", "jax", "onnx", "onnx_int8"] = setting("auto", execution=True)

    @property
    def execution(self) -> Execution:
        return Execution(self.precision, self.chunk_tokens, self.engine)
