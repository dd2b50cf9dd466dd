"""The third stage: trains the personalization network on the frozen towers' vectors."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rankcore.config import TrainConfig
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TRAIN
from rankcore.errors import UserError
from rankcore.retrieval.requests import Histories, Request, timed
from rankcore.run.weights import WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.text import packing
from rankcore.train import loop, shuffling
from uia_jax.config import Personalization
from uia_jax.evaluation import queries
from uia_jax.model import personal_network, towers
from uia_jax.model.personal_network import Personalizer, PersonalSpec
from uia_jax.rank.personal import Personal, context_of
from uia_jax.rank.retrieval import Retriever

PHASE = 3


def training_rows(dataset: Dataset) -> np.ndarray:
    """Return the training events with a user and a time.

    No held-out answer is ever in a training history.
    """
    rows = np.flatnonzero(timed(dataset.events) & (dataset.events.split == TRAIN))
    if not len(rows):
        raise UserError("Personalization needs training events with a user_id and a timestamp.")
    return rows


@dataclasses.dataclass(frozen=True)
class Personalizing:
    """The settings of the stage."""

    seed: int
    personalization: Personalization
    shared: TrainConfig  # Of the towers, whose optimiser settings apply here too.

    @property
    def train(self) -> TrainConfig:
        own = self.personalization
        return dataclasses.replace(
            self.shared,
            batch_size=own.batch_size,
            learning_rate=own.learning_rate,
            epochs=own.epochs,
            max_steps=own.max_steps or self.shared.max_steps,
            validate_every=None,
            fresh_learning_rate=None,
            patience=None,
        )


def spec_for(retriever: Retriever, dataset: Dataset, own: Personalization) -> PersonalSpec:
    model = retriever.encoder.towers
    return PersonalSpec(
        model.width,
        model.spec.layer.heads,
        len(dataset.events.users),
        dataset.item_count,
        own.id_width,
        own.task_width,
        input_scale=model.width**0.5 if model.cosine else 1.0,
        towers_weight=model.scale,
    )


def objective(
    retriever: Retriever,
    dataset: Dataset,
    settings: Personalizing,
    validation: Sequence[queries.EvalSet],
) -> loop.Objective:
    events, items = dataset.events, retriever.catalogue.dense.vectors
    seed, own, rows = settings.seed, settings.personalization, training_rows(dataset)
    spec, criterion = spec_for(retriever, dataset, own), retriever.encoder.towers.criterion
    histories = Histories.of(dataset.items, events, events.split == TRAIN)
    order = shuffling.Epochs(len(rows), own.batch_size, (seed, PHASE))

    distinct = np.unique(np.stack([events.task[rows], events.request[rows]], 1), axis=0).tolist()
    known = [(task, dataset.texts[entity].as_py()) for task, entity in distinct]
    vectors = dict(zip(known, retriever.encoder.request_texts(known), strict=True))

    def encoded(asked: Sequence[tuple[int, str]]) -> np.ndarray:
        return np.stack([vectors[request] for request in asked])

    def request_of(row: int) -> Request:
        history = histories.before(events.user[row], events.time[row], own.history)
        text = dataset.texts[events.request[row]].as_py()
        return Request(int(events.task[row]), text, user=events.user[row], history=history)

    def batch(step: int) -> list[Any]:
        chosen = rows[order(step)]
        rng = np.random.default_rng([seed, PHASE, step, 1])
        negatives = rng.integers(len(items), size=len(chosen))
        shown = np.concatenate([events.item[chosen], negatives]).astype(np.int32)
        positives = events.item[chosen, None] == shown
        allowed = ~positives | np.eye(len(chosen), len(shown), dtype=bool)
        context = context_of([request_of(row) for row in chosen], encoded, items, own.history)
        key = packing.text_keys(np.zeros(1), seed, PHASE, step)
        return [((context, items[shown], shown, key), allowed, positives)]

    def loss(params: devices.Params, piece: Any) -> jax.Array:
        inputs, allowed, positives = piece
        vectors: Any = Personalizer(spec).apply({"params": params}, *inputs)
        requests, offered = vectors
        if criterion.is_softmax or criterion.needs_teacher:  # No teacher knows the user.
            return towers.in_batch_loss(requests @ offered.T, allowed)
        return criterion(requests, offered, positives, allowed)

    def validate(params: devices.Params) -> dict[str, float]:
        personal = dataclasses.replace(retriever, personal=Personal(spec, params))
        return queries.validation_scores(personal, validation)

    flops = 2.0 * own.batch_size * spec.width**2 * (2 * own.history + 10)
    initial = personal_network.initial_params(spec, seed)
    return loop.Objective(
        initial, loss, batch, order.steps_per_epoch, flops, validate if validation else None
    )


def train(
    workdir: Workdir,
    plain: Retriever,
    dataset: Dataset,
    settings: Personalizing,
    validation: Sequence[queries.EvalSet],
    key: Any,
    phase: int,
) -> tuple[WeightsId, Retriever]:
    """Train the network, and return the name of its weights and the retriever with them."""
    build = functools.partial(objective, plain, dataset, settings, validation)
    name = loop.train(workdir, phase, settings.train, build, key, "Personalization")
    spec = spec_for(plain, dataset, settings.personalization)
    personal = Personal(spec, devices.replicate(workdir.weights.load(name)))
    return name, dataclasses.replace(plain, personal=personal)
