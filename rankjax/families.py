"""The two models, as the front door sees them."""

import dataclasses
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import uia_jax.config
import uia_jax.interchange
import uia_jax.jobs
import uia_jax.predictor
import uia_jax.published
import unitrec_jax.config
import unitrec_jax.interchange
import unitrec_jax.jobs
import unitrec_jax.predictor
import unitrec_jax.published
from rankcore.config import RunConfig, Variant


@dataclasses.dataclass(frozen=True)
class Family:
    config: type[RunConfig]
    variants: Mapping[str, Variant]  # The first is the main row.
    jobs: ModuleType  # fingerprint, run, evaluate
    interchange: ModuleType  # import_checkpoint, export
    published: ModuleType  # FIGURES, SOURCE
    predictor: Callable[..., Any]  # parse, answer
    parity: Callable[[], ModuleType]  # subject; it imports PyTorch.


def _uia_parity() -> ModuleType:
    from uia_jax import parity

    return parity


def _unitrec_parity() -> ModuleType:
    from unitrec_jax import parity

    return parity


FAMILIES = {
    "uia": Family(
        uia_jax.config.UiaConfig,
        uia_jax.config.VARIANTS,
        uia_jax.jobs,
        uia_jax.interchange,
        uia_jax.published,
        uia_jax.predictor.Predictor,
        _uia_parity,
    ),
    "unitrec": Family(
        unitrec_jax.config.UnitrecConfig,
        unitrec_jax.config.VARIANTS,
        unitrec_jax.jobs,
        unitrec_jax.interchange,
        unitrec_jax.published,
        unitrec_jax.predictor.Predictor,
        _unitrec_parity,
    ),
}
