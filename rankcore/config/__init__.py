"""Typed settings. Config files import these names."""

from rankcore.config.data import Columns, DataConfig
from rankcore.config.keys import (
    Variant,
    dotted,
    experiment,
    flatten,
    override,
    setting,
    with_variant,
)
from rankcore.config.run import RunConfig, StudyConfig, TrainConfig

__all__ = [
    "Columns",
    "DataConfig",
    "RunConfig",
    "StudyConfig",
    "TrainConfig",
    "Variant",
    "dotted",
    "experiment",
    "flatten",
    "override",
    "setting",
    "with_variant",
]
