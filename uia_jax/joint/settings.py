"""The settings of the joint network, and its recommended training."""

import dataclasses
import typing
from typing import Literal

from rankcore.config import TrainConfig, setting

TaskName = Literal["search", "similar", "complement", "recommend"]
REFIT_SHARE = 0.5  # Of the first training's epochs and minutes.


@dataclasses.dataclass
class JointSettings:
    width: int = setting(160, low=2)
    layers: int = setting(2, low=1)
    dropout: float = setting(0.2, low=0, high=0.95)
    input_dropout: float = setting(0.4, low=0, high=0.95)
    id_dropout: float = setting(0.1, low=0, high=0.95)  # Items that a step knows by text alone.
    turns: int = setting(32, low=1)  # The latest moments that are read.
    negatives: int = setting(512, low=1)  # Items drawn for a batch, besides its own.
    tasks: tuple[TaskName, ...] = typing.get_args(TaskName)  # Of these, those that the log has.
    history: bool = True  # False treats every user as a guest.


def recommended_training(cpu_minutes: float | None = 8) -> TrainConfig:
    """Return the training of a fresh network, whose `batch_size` counts moments."""
    return TrainConfig(
        batch_size=1024,
        learning_rate=4e-3,
        epochs=10,
        cpu_minutes=cpu_minutes,
        warmup_share=0.05,
        beta2=0.98,
        weight_decay=2.0,
        validations=4,
    )
