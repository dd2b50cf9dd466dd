"""The shop's settings: UIA's, and those of the next-item model."""

import dataclasses

from rankcore import config as configs
from rankcore.config import setting
from uia_jax import config as uia
from unitrec_jax.config import NextItemSettings


@dataclasses.dataclass
class ShopConfig(uia.UiaConfig):
    family = "shop"

    next_item: NextItemSettings = dataclasses.field(default_factory=NextItemSettings)
    next_item_epochs: int = setting(10, low=0)
    repeats: bool | None = None  # What `recommend` does unless it is told. Default: as the log.


def recommended() -> ShopConfig:
    changes = {
        "phases": 1,
        "serve": "best",
        "train.cpu_minutes": 9,
        "heads.time_share": 0.4,
        "evaluation.max_requests": 25_000,
        "evaluation.max_validation_requests": 3000,
    }
    return configs.override(ShopConfig(), configs.flatten(uia.recommended()) | changes)
