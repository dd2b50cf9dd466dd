"""What each stage of a run reads of the config. A stage's result depends on nothing else."""

import dataclasses
from typing import Any

from rankcore import config as configs
from rankcore.config import TrainConfig
from rankcore.data.tasks import Task
from uia_jax.config import Heads, UiaConfig, UiaModel
from uia_jax.evaluation.queries import Judging
from uia_jax.train.negatives import Caps, Mining


@dataclasses.dataclass(frozen=True)
class Tuning:
    """The settings of a phase that trains the towers."""

    model: UiaModel
    train: TrainConfig
    mining: Mining
    similar_share: float
    judging: Judging

    @classmethod
    def of(cls, config: UiaConfig) -> "Tuning":
        mining = Mining(config.seed, configs.part(Caps, config.data), config.negatives)
        return cls(
            config.model, config.train, mining, config.data.similar_share, Judging.of(config)
        )

    def share_of(self, task: int) -> float:
        """Return the share of the task's pairs that is trained on."""
        return self.similar_share if task == Task.SIMILAR else 1


@dataclasses.dataclass(frozen=True)
class Fitting:
    """The settings of a phase that trains heads."""

    tuning: Tuning
    heads: Heads

    def stage(self, share: float, **changes: Any) -> TrainConfig:
        """Return the loop's settings for a phase that gets a share of the minutes."""
        train = self.tuning.train
        minutes = None if train.cpu_minutes is None else share * train.cpu_minutes
        return dataclasses.replace(train, cpu_minutes=minutes, **changes)
