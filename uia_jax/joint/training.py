"""Trains the joint network on frozen text vectors, and returns it as a signal."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rankcore.config import TrainConfig
from rankcore.data.tasks import Task
from rankcore.evaluation.queries import EvalSet
from rankcore.nn.sequence import items, transformer
from rankcore.retrieval.base import Signal, TrainingData
from rankcore.run.workdir import Workdir
from rankcore.runtime.devices import Params
from rankcore.train import loop, optimizer, precision
from uia_jax.joint import calibration, loss, network
from uia_jax.joint.batches import Batches
from uia_jax.joint.examples import Examples
from uia_jax.joint.settings import JointSettings
from uia_jax.joint.signal import Joint

# The parameters that could learn the log by heart. Weight decay applies to no others.
DECAYED = "items/(ids|attributes)|moments/queries|request/(queries|up|down)"
GROUPS = optimizer.Groups(undecayed=f"^(?!{DECAYED})")


class Trained(NamedTuple):
    signal: Joint
    weights: Params  # From which a refit continues.
    examples: Examples


def validation_scores(signal: Signal, sets: Sequence[EvalSet]) -> dict[str, float]:
    """Return the signal's nDCG@10 on each set, whose requests must have their vectors."""
    return {each.name: each.ndcg_of(signal) for each in sets}


def embedded(sets: Sequence[EvalSet], data: TrainingData) -> list[EvalSet]:
    """Return the sets with the vector of each search."""
    found = []
    for each in sets:
        if each.task == Task.SEARCH:
            vectors = data.embed([(request.task, request.text) for request in each.requests])
            requests = [r._replace(vector=v) for r, v in zip(each.requests, vectors, strict=True)]
            each = dataclasses.replace(each, requests=requests)
        found.append(each)
    return found


def calibrated(signal: Joint, validation: Sequence[EvalSet], data: TrainingData) -> Joint:
    """Return the signal with its mixes fitted to `validation`, whose searches need no vectors."""
    return calibration.calibrated(signal, embedded(validation, data)) if signal.mixes else signal


def initial_params(examples: Examples, seed: int) -> Params:
    text, trained = examples.data.vectors, examples.counts > 0
    return network.initial_params(examples.settings, text, examples.codes, trained, seed)


def objective(
    examples: Examples,
    train: TrainConfig,
    initial: Params,
    validation: Sequence[EvalSet] = (),
    seed: int = 0,
    earlier: Examples | None = None,
) -> loop.Objective:
    """Return what the loop needs to train the network from `initial`.

    A refit names the `earlier` examples, whose batches its own may then resemble.
    """
    settings, batches = examples.settings, Batches(examples, train.batch_size, seed)
    if earlier and len(earlier.queries) == len(examples.queries):  # Or the step differs anyway.
        batches.borrow_sizes(Batches(earlier, train.batch_size, seed))
    queries = np.pad(examples.query_vectors, [(0, 1), (0, 0)])  # Padding reads a row, even of none.
    texts = (items.whitened(initial["items"], each) for each in (examples.data.vectors, queries))
    sets = embedded([each for each in validation if each.task in examples.tasks], examples.data)
    (batch,) = batches(0)
    products = len(batch.periods) + examples.data.vectors.shape[1]
    flops = 2 * settings.width * products * len(batch.candidates)
    return loop.Objective(
        initial,
        functools.partial(loss.frozen, settings),
        batches,
        batches.order.steps_per_epoch,
        flops + batch.runs.size * transformer.Shape.of(settings).flops_per_moment,
        (lambda params: validation_scores(Joint.of(examples, params), sets)) if sets else None,
        constants=tuple(texts),
        groups=GROUPS,
    )


def train(
    workdir: Workdir,
    phase: int,
    settings: JointSettings,
    config: TrainConfig,
    data: TrainingData,
    validation: Sequence[EvalSet] = (),
    start: Params | None = None,
    *,
    key: Any,
    seed: int = 0,
    asked_precision: str | None = None,
    earlier: Examples | None = None,
) -> Trained | None:
    """Train on the known events as this phase of the workdir, unless it is finished already.

    `start` holds the weights of a training on `earlier` examples of the same items, and `key` all
    that the result depends on. Return None if the events teach none of the wanted tasks.
    """
    examples = Examples(settings, data)
    if not len(data.known) or not examples.tasks:
        return None

    def prepared() -> loop.Objective:
        initial = start or initial_params(examples, seed)
        made = objective(examples, config, initial, validation, seed, earlier)
        rounds = precision.in_bfloat16(workdir, asked_precision, made.forward_flops)
        return dataclasses.replace(made, bfloat16=rounds)

    if config.max_steps == 0:
        params = start or initial_params(examples, seed)
    else:
        title = "Refitting the joint model" if start else "The joint model"
        params = workdir.weights.load(loop.train(workdir, phase, config, prepared, key, title))
    return Trained(Joint.of(examples, params), params, examples)
