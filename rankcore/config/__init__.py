"""Typed settings. Config files import these names."""

from rankcore.config.data import Columns, DataConfig
from rankcore.config.keys import (
    Variant,
    dotted,
    experiment,
    flatten,
    override,
    part,
    setting,
    with_variant,
)
from rankcore.config.run import Execution, RunConfig, StudyConfig, TrainConfig

__all__ = [
    "Columns",
    "DataConfig",
    "Execution",
    "RunConfig",
    "StudyConfig",
    "TrainConfig",
    "Variant",
    "dotted",
    "experiment",
    "flatten",
    "override",
    "part",
    "setting",
    "with_variant",
]
