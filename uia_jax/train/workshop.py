"""What the stages of one run share: its data, its stored weights, and the last index built."""

import dataclasses
import functools
from typing import Any

import numpy as np

from rankcore import config as configs
from rankcore.config import Execution
from rankcore.data.schema import TRAIN
from rankcore.nn import encoders
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.runtime.devices import Params
from rankcore.signals.base import Evidence
from rankcore.signals.bm25 import Bm25
from rankcore.signals.catalogue import Catalogue
from rankcore.signals.dense import Dense
from rankcore.signals.popularity import Popularity
from rankcore.text import backbone as backbones
from uia_jax.config import UiaModel
from uia_jax.data.dataset import Dataset
from uia_jax.model.encoder import Encoder
from uia_jax.model.towers import Towers
from uia_jax.rank.retrieval import Retriever, Settings

UNTUNED = "untuned"


def evidence_of(dataset: Dataset, encoder: Encoder, vectors: np.ndarray) -> Evidence:
    """The training events."""
    known = np.flatnonzero(dataset.events.split == TRAIN)
    return Evidence(
        dataset.items, vectors, dataset.events, known, dataset.source, encoder.request_texts
    )


class Workshop:
    def __init__(
        self, workdir: Workdir, dataset: Dataset, identity: Any, execution: Execution
    ) -> None:
        """`identity` is equal only for the same items, events and split."""
        self.workdir, self.dataset, self.execution = workdir, dataset, execution
        self._identity = identity
        self._indexed: tuple[list[int], Catalogue] | None = None

    def key(self, *settings: Any) -> Any:
        """Names the result of a stage that reads these settings, for other rows of a study."""
        return [self._identity, *map(configs.experiment, settings)]

    @functools.cached_property
    def bm25(self) -> Bm25:
        progress.say(f"Building BM25 over {self.dataset.item_count:,} items.")
        return Bm25.build(self.dataset.items.texts.to_pylist())

    def weights(self, model: UiaModel, name: str) -> Params:
        if name != UNTUNED:
            return self.workdir.load_weights(name)
        towers, source = Towers.of(model, self.workdir.backbone), model.backbone
        return towers.from_one(
            encoders.pretrained_params(towers.spec, backbones.weights(source), source)
        )

    def retriever(self, model: UiaModel, params: Params, settings: Settings) -> Retriever:
        """Validation, mining and serving often meet the same weights, and index them once."""
        encoder = Encoder(model, self.workdir.backbone, params, self.execution)
        checksum = devices.checksum(params["item"])
        if self._indexed is None or self._indexed[0] != checksum:
            self._indexed = None  # Frees the old vectors first.
            vectors = encoder.items(self.dataset.tokens, self.dataset.item_count)
            evidence = evidence_of(self.dataset, encoder, vectors)
            signals = Dense.fit(evidence), self.bm25, Popularity.fit(evidence)
            self._indexed = checksum, Catalogue.of(self.dataset.items, signals)
        return Retriever(encoder, self._indexed[1], settings)

    def open(self, model: UiaModel, name: str, settings: Settings) -> Retriever:
        """An untuned backbone knows nothing of task labels, so it gets none."""
        model = dataclasses.replace(model, task_label=False) if name == UNTUNED else model
        return self.retriever(model, devices.replicate(self.weights(model, name)), settings)
