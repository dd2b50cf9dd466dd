"""What each stage of a run reads of the config. A stage's result depends on nothing else."""

import dataclasses

from rankcore import config as configs
from rankcore.config import TrainConfig
from uia_jax.config import UiaConfig, UiaModel
from uia_jax.evaluation.queries import Judging
from uia_jax.train.negatives import Caps, Mining


@dataclasses.dataclass(frozen=True)
class Tuning:
    """Of a phase that trains the towers."""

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
