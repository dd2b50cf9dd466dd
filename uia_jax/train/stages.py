"""The phases that train the towers on mined triples, as the paper does."""

import functools
from collections.abc import Sequence

import numpy as np

from rankcore.data.schema import SIMILAR, TASKS
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.train import loop, steps
from uia_jax.evaluation import queries
from uia_jax.model.towers import NO_LABEL, Towers
from uia_jax.rank.retrieval import Retriever
from uia_jax.train import negatives
from uia_jax.train.batches import Batches
from uia_jax.train.negatives import Mining, Retrieve, Triples
from uia_jax.train.settings import Tuning
from uia_jax.train.workshop import UNTUNED, Workshop


def by_bm25(workshop: Workshop, mining: Mining) -> Retrieve:
    def retrieve(_: int, requests: np.ndarray) -> Sequence[np.ndarray]:
        texts = workshop.dataset.texts.take(requests).to_pylist()
        return workshop.bm25.search(texts, mining.negatives.depth)

    return retrieve


def by_towers(workshop: Workshop, tuning: Tuning, params: Params) -> Retrieve:
    options, tokens = tuning.mining.negatives, workshop.dataset.tokens

    @functools.cache
    def miner() -> Retriever:
        return workshop.retriever(tuning.model, devices.replicate(params), tuning.judging.retrieval)

    def retrieve(task: int, requests: np.ndarray) -> Sequence[np.ndarray]:
        label = task if options.mine_with_label or "heads" in params else NO_LABEL
        labels = [label] * len(requests)
        vectors = miner().encoder.requests([tokens[request] for request in requests], labels)
        return list(miner().catalogue.towers.index.search(vectors, options.depth)[1])

    return retrieve


def triples(workshop: Workshop, tuning: Tuning, phase: int, start: Params) -> Triples:
    mining, parts = tuning.mining, []
    if phase == 1:
        retrieve, key = by_bm25(workshop, mining), workshop.key(mining)
    else:
        retrieve = by_towers(workshop, tuning, start)
        key = [workshop.key(tuning), devices.checksum(start)]
    for task in map(TASKS.index, tuning.judging.tasks):
        with workshop.workdir.shared(f"negatives/phase{phase}/{TASKS[task]}", key) as folder:
            mined = negatives.task_triples(workshop.dataset, mining, phase, task, retrieve, folder)
        share = tuning.similar_share if task == SIMILAR else 1
        parts.append(negatives.thinned(mined, share, mining.seed, phase))
    return Triples.joined(parts)


def validator(workshop: Workshop, tuning: Tuning) -> loop.Validate | None:
    tasks = queries.validation(workshop.dataset, tuning.judging)

    def validate(params: Params) -> dict[str, float]:
        retriever = workshop.retriever(tuning.model, params, tuning.judging.retrieval)
        return queries.validation_scores(retriever, tasks)

    return validate if tasks else None


def objective(workshop: Workshop, tuning: Tuning, phase: int, start: str) -> loop.Objective:
    backbone, params = workshop.workdir.backbone, workshop.weights(tuning.model, start)
    towers = Towers.of(tuning.model, backbone, workshop.execution.precision, tuning.train.remat)
    mined = triples(workshop, tuning, phase, params)
    steps.check_batch(tuning.train, len(mined.task))
    batches = Batches(tuning, towers, backbone.tokenizer, workshop.dataset, mined, phase)
    return loop.Objective(
        params,
        towers.text_loss(chunk_rows=batches.packer.chunk_rows),
        batches,
        batches.order.steps_per_epoch,
        batches.packer.typical_tokens * towers.spec.flops_per_token,
        validator(workshop, tuning),
    )


def train(workshop: Workshop, tuning: Tuning, phases: int) -> list[str]:
    """The names of the weights that each phase kept, after the untuned ones."""
    names = [UNTUNED]
    for phase in range(1, phases + 1) if tuning.train.max_steps != 0 else ():
        build = functools.partial(objective, workshop, tuning, phase, names[-1])
        names.append(loop.train(workshop.workdir, phase, tuning.train, build, workshop.key(tuning)))
    return names
