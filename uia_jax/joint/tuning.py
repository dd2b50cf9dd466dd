"""Trains the towers together with the joint network, which an accelerator can afford."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from rankcore.config import TrainConfig
from rankcore.data import tables
from rankcore.data.tasks import Task
from rankcore.nn.sequence import items
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.train import loop, memory, optimizer, precision
from rankcore.train.text_losses import TextLoss
from uia_jax.joint import loss
from uia_jax.joint.batches import Batch, Batches
from uia_jax.joint.config import JointConfig
from uia_jax.joint.examples import Examples
from uia_jax.joint.training import DECAYED
from uia_jax.model.towers import NO_LABEL, Framer, Towers
from uia_jax.train.context import TrainingContext

NETWORK = "joint"  # Its branch of the parameters, beside the towers'.
GROUPS = optimizer.Groups(fresh=f"^{NETWORK}/", undecayed=f"^(?!{NETWORK}/({DECAYED}))")
SAMPLE_BATCHES = 8


def is_wanted(config: JointConfig) -> bool:
    towers = config.tuning.towers
    trains = config.architecture == "joint" and config.train.max_steps != 0
    return trains and (towers == "tuned" or (towers == "auto" and not devices.on_cpu()))


def training(config: JointConfig) -> TrainConfig:
    return dataclasses.replace(
        config.train.shortened(config.tuning.share),
        learning_rate=config.tuning.learning_rate,
        fresh_learning_rate=config.tuning.network_learning_rate,
    )


def objective(
    config: JointConfig,
    context: TrainingContext,
    examples: Examples,
    initial: Params,
    validate: Callable[[Params], dict[str, float]] | None,
) -> loop.Objective:
    """Return the joint loss on the vectors that the towers make of each batch's texts."""
    dataset, backbone, train = context.dataset, context.workdir.backbone, training(config)
    towers = Towers.of(config.model, backbone, config.precision, train.remat)
    batches, frame = (
        Batches(examples, train.batch_size, config.seed + 1),
        Framer(backbone.tokenizer, False),
    )
    asked = tables.positions(tables.strings(examples.queries), dataset.events.queries)
    entities = np.append(dataset.item_count + asked, 0)  # Padding reads a row, even of none.

    def texts(rows: np.ndarray, task: int, limit: int, step: int) -> list[packing.Text]:
        keys = packing.text_keys(2 * rows.astype(np.int64) + (task == NO_LABEL), config.seed, step)
        limit = min(limit, towers.spec.max_tokens)
        pairs = zip(rows.tolist(), keys.tolist(), strict=True)
        return [frame(dataset.tokens[row], task, limit, key) for row, key in pairs]

    def streams(batch: Batch, step: int) -> list[list[packing.Text]]:
        return towers.streams(
            texts(entities[batch.queries], Task.SEARCH, config.model.max_tokens, step),
            texts(batch.candidates, NO_LABEL, config.model.max_item_tokens, step),
        )

    samples = [streams(batches(step)[0], step) for step in range(SAMPLE_BATCHES)]
    longest = max(len(text.tokens) for sample in samples for stream in sample for text in stream)
    packer = packing.Packer.fit(samples, longest, train.chunk_tokens)
    packer = memory.fitted(packer, towers.spec, towers.remat)

    def with_texts(step: int) -> list[Batch]:
        return [each._replace(texts=packer(streams(each, step))) for each in batches(step)]

    def of_vectors(params: Params, vectors: jax.Array, batch: Batch) -> jax.Array:
        white = items.whitened(jax.lax.stop_gradient(params[NETWORK]["items"]), vectors)
        queries, candidates = white[: len(batch.queries)], white[len(batch.queries) :]
        return loss.of_texts(config.joint, params[NETWORK], batch, candidates, queries)

    flops = packer.typical_tokens * towers.spec.flops_per_token
    return loop.Objective(
        initial,
        TextLoss(towers.spec.module(towers.remat), towers.names, of_vectors, packer.chunk_rows),
        with_texts,
        batches.order.steps_per_epoch,
        flops,
        validate,
        groups=GROUPS,
        bfloat16=precision.in_bfloat16(context.workdir, config.precision, flops),
    )
