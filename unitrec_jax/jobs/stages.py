"""The steps of a run that every architecture takes in the same way."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankcore import config as configs
from rankcore.io import records
from rankcore.run.weights import UNTUNED, WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.runtime.devices import Params
from rankcore.train import loop
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.corpus import Corpus

ENCODING_BLOCK = 2048


def serve(
    workdir: Workdir, weights: WeightsId, description: str | None = None, **fitted: Any
) -> None:
    """Put `weights` in service. `fitted` goes with them, such as the fusion's weights."""
    shares = ", ".join(f"{each:.3g} x {name}" for name, each in fitted.get("fusion", {}).items())
    description = (description or f"weights {weights}") + (shares and f"; score {shares}")
    workdir.serve({"description": description, "weights": weights.files, **fitted})


def item_vectors(
    config: UnitrecConfig,
    workdir: Workdir,
    corpus: Corpus,
    pooling: str,
    encode: Callable[[Sequence[np.ndarray]], np.ndarray],
) -> np.ndarray:
    """Return the frozen backbone's vector of each entry, and last that of an empty text.

    A study makes them once.
    """
    reading = configs.experiment(config.data), workdir.record["data"]
    key = reading, config.backbone, config.model.candidate_tokens, pooling
    with workdir.shared.stage("vectors", key) as folder:
        if not records.holds(folder):
            texts = [*corpus.tokens, np.zeros(0, np.int32)]
            blocks = progress.blocks(len(texts), ENCODING_BLOCK, "Encoding items")
            records.save(folder, Encoded(np.concatenate([encode(texts[at]) for at in blocks])))
    return records.load(folder, Encoded).vectors


@dataclasses.dataclass(frozen=True)
class Encoded:
    vectors: np.ndarray


def train(
    config: UnitrecConfig,
    workdir: Workdir,
    initial: Callable[[], Params],
    objective: Callable[[], loop.Objective],
) -> WeightsId:
    """Train for the configured steps, if any, and name the weights that go on."""
    if config.train.max_steps == 0:
        workdir.weights.save(UNTUNED, initial())
        return UNTUNED
    key = configs.experiment(config), workdir.record["data"]
    return loop.train(workdir, 1, config.train, objective, key)
