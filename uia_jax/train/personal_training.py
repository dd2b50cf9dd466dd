"""The third stage: trains the personalization network on the frozen towers' vectors."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rankcore.config import TrainConfig
from rankcore.data.schema import TRAIN
from rankcore.errors import UserError
from rankcore.runtime import devices
from rankcore.text import packing
from rankcore.train import loop, shuffling
from uia_jax.config import UiaConfig
from uia_jax.data import requests
from uia_jax.data.dataset import Dataset
from uia_jax.data.requests import Past, Request, Timeline
from uia_jax.evaluation import protocol
from uia_jax.model import personal_network, towers
from uia_jax.model.encoder import request_vectors
from uia_jax.model.personal_network import Personalizer, PersonalSpec
from uia_jax.rank.retrieval import Personal, Retriever, context_of

PHASE = 3


def training_timeline(dataset: Dataset) -> Timeline:
    """Only training events, so that no held-out answer is ever in a training history."""
    timeline = Timeline(dataset, dataset.events.split == TRAIN)
    if not timeline.usable.any():
        raise UserError("Personalization needs training events with a user_id and a timestamp.")
    return timeline


def train_config(config: UiaConfig) -> TrainConfig:
    own = config.personalization
    return dataclasses.replace(
        config.train,
        batch_size=own.batch_size,
        learning_rate=own.learning_rate,
        epochs=own.epochs,
        max_steps=own.max_steps or config.train.max_steps,
        validate_every=None,
    )


def spec_for(retriever: Retriever, dataset: Dataset) -> PersonalSpec:
    model, own = retriever.encoder.towers, retriever.encoder.config.personalization
    layer = model.spec.layer
    return PersonalSpec(
        layer.width,
        layer.heads,
        len(dataset.events.users),
        dataset.item_count,
        own.id_width,
        own.task_width,
        input_scale=layer.width**0.5 if model.cosine else 1.0,
        towers_weight=model.scale,
    )


def objective(
    retriever: Retriever, dataset: Dataset, validation: Sequence[protocol.Judged]
) -> loop.Objective:
    config, events, items = retriever.encoder.config, dataset.events, retriever.catalogue.vectors
    spec = spec_for(retriever, dataset)
    timeline = training_timeline(dataset)
    own = config.personalization
    rows = np.flatnonzero(timeline.usable)
    order = shuffling.Epochs(len(rows), own.batch_size, (config.seed, PHASE))

    distinct = np.unique(np.stack([events.task[rows], events.request[rows]], 1), axis=0).tolist()
    known = [Past(task, dataset.tokens[entity], requests.UNKNOWN) for task, entity in distinct]
    vectors = dict(
        zip(map(requests.identity, known), request_vectors(retriever.encoder, known), strict=True)
    )

    def encoded(asked: Sequence[Request | Past]) -> np.ndarray:
        return np.stack([vectors[requests.identity(request)] for request in asked])

    def request_of(row: int) -> Request:
        history = timeline.history(events.user[row], events.time[row], own.history)
        tokens = dataset.tokens[events.request[row]]
        return Request(int(events.task[row]), "", tokens, user=events.user[row], history=history)

    def batch(step: int) -> list[Any]:
        chosen = rows[order(step)]
        negatives = np.random.default_rng([config.seed, PHASE, step, 1]).integers(
            len(items), size=len(chosen)
        )
        shown = np.concatenate([events.item[chosen], negatives]).astype(np.int32)
        allowed = (events.item[chosen, None] != shown) | np.eye(len(chosen), len(shown), dtype=bool)
        context = context_of([request_of(row) for row in chosen], encoded, items, own.history)
        key = packing.text_keys(np.zeros(1), config.seed, PHASE, step)
        return [((context, items[shown], shown, key), allowed)]

    def loss(params: devices.Params, piece: Any) -> jax.Array:
        scores: Any = Personalizer(spec).apply({"params": params}, *piece[0])
        return towers.in_batch_loss(scores, piece[1])

    def validate(params: devices.Params) -> float:
        personal = dataclasses.replace(retriever, personal=Personal(spec, params))
        return protocol.validation_score(personal, validation)

    flops = 2.0 * own.batch_size * spec.width**2 * (2 * own.history + 10)
    initial = personal_network.initial_params(spec, config.seed)
    return loop.Objective(
        initial, loss, batch, order.steps_per_epoch, flops, validate if validation else None
    )
