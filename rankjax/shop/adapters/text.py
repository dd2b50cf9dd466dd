"""UIA's untuned towers as the shop's text encoder."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from rankcore import config as configs
from rankcore.data import tables
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TRAIN, Events
from rankcore.data.sources import Source
from rankcore.io import files, records
from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.retriever import Retriever, TextEncoder
from rankcore.run.weights import UNTUNED
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankjax.shop import request_vectors
from rankjax.shop.config import ShopConfig
from rankjax.shop.request_vectors import RequestVectors
from uia_jax import jobs
from uia_jax.config import UiaConfig, recommended
from uia_jax.family import Uia
from uia_jax.model.encoder import Encoder
from uia_jax.rank import retrieval
from uia_jax.serve import serving
from uia_jax.torch import interchange
from uia_jax.train import vectors
from uia_jax.train.context import TrainingContext
from uia_jax.train.frozen import Stored

WEIGHTS = {"towers": UNTUNED}
# These keys of `train` are each model's own. The others, such as its budget, are the shop's.
OPTIMISER = (
    "batch_size",
    "learning_rate",
    "epochs",
    "warmup_share",
    "schedule",
    "beta2",
    "weight_decay",
)


def uia_config(config: ShopConfig) -> UiaConfig:
    """Return UIA's recipe, with the shop's value for each key that the two share."""
    recipe, own = recommended(), {f"train.{key}" for key in OPTIMISER}
    own |= {"heads.width"} if config.heads.width is None else set()
    shared = configs.flatten(recipe).keys() - own
    return configs.override(
        recipe, {k: v for k, v in configs.flatten(config).items() if k in shared}
    )


def prepare(
    config: ShopConfig,
    workdir: Workdir,
    source: Source,
    read: Callable[[], Dataset],
    check: Callable[[Dataset], None],
) -> Dataset:
    """Read, check and tokenize the log, and bind the workdir to `config`."""
    jobs.check_settings(uia := uia_config(config))
    return jobs.prepare_data(config, uia, workdir, source, read, check)


@dataclasses.dataclass(frozen=True)
class TextModel:
    """The encoder during a run. It encodes each text once."""

    config: UiaConfig
    context: TrainingContext  # Its data set holds the pairs that the log gives.

    @classmethod
    def of(cls, config: ShopConfig, workdir: Workdir, pairs: Dataset) -> Self:
        uia = uia_config(config)
        return cls(uia, TrainingContext.of(uia, workdir, pairs))

    def with_pairs(self, pairs: Events) -> Self:
        return dataclasses.replace(self, context=self.context.with_events(pairs))

    @functools.cached_property
    def encoder(self) -> Encoder:
        params = devices.replicate(self.context.weights.load(self.config.model, UNTUNED))
        return self.context.encoders.plain(self.config.model, params)

    def encode_requests(self) -> None:
        """Encode and store the pairs' requests, but for those that this run or the last has."""
        context, model = self.context, self.config.model
        workdir, frozen = context.workdir, context.vectors.frozen(model, UNTUNED)
        own = RequestVectors.stored(workdir)
        items = records.load(workdir / vectors.STAGE, Stored)
        identity = files.digest([items.encoder, model.max_tokens])
        entities = np.unique(context.dataset.events.request)
        names = request_vectors.digests(context.dataset.texts.take(entities).to_pylist())
        known = own or RequestVectors.stored(context.vectors.previous)
        if known and known.encoder == identity:
            rows = tables.positions(names, known.names)
            frozen.learn(entities[rows >= 0], known.vectors[rows[rows >= 0]])
        if not own or own.encoder != identity:
            found = RequestVectors(identity, names, frozen.requests(entities))
            records.save(workdir / request_vectors.STAGE, found)

    def training_data(self, dataset: Dataset) -> TrainingData:
        """Return the `train` events of the log or of its pairs, with the texts' vectors."""
        frozen = self.context.vectors.frozen(self.config.model, UNTUNED)

        def embed(asked: Sequence[tuple[int, str]]) -> np.ndarray:
            texts = tables.strings([text for _, text in asked])
            return frozen.requests(tables.positions(texts, dataset.texts))

        events, keywords = dataset.events, self.config.lexical
        known = np.flatnonzero(events.split == TRAIN)
        return TrainingData(
            dataset.items, frozen.items, events, known, dataset.source, embed, keywords
        )

    def keep(self) -> dict[str, Any]:
        """Store the weights, and return what `serving.json` must hold for `load_encoder`."""
        self.context.weights.keep(self.config.model, UNTUNED)
        return serving.encoder_record(self.encoder)


def load_encoder(config: ShopConfig, workdir: Workdir) -> TextEncoder:
    return serving.load_encoder(uia_config(config), workdir, UNTUNED)


def export(shop: Retriever, folder: files.Path) -> None:
    """Write the encoder for PyTorch. The other signals have no counterpart there."""
    assert isinstance(shop.encoder, Encoder)
    towers = retrieval.Retriever(shop.encoder, shop.catalogue, shop.settings)
    interchange.export_retriever(towers, folder)


def parity(config: ShopConfig, workdir: Workdir | None, texts: Sequence[str]) -> Any:
    return Uia().parity(uia_config(config), workdir, texts)
