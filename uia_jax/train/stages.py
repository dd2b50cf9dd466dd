"""The phases that train the towers on mined triples, as the paper does."""

import functools
from collections.abc import Sequence

import numpy as np

from rankcore.data.tasks import Task
from rankcore.run import logbook
from rankcore.run.weights import UNTUNED, WeightsId
from rankcore.runtime import devices, hosts
from rankcore.runtime.devices import Params
from rankcore.train import budgets, loop, losses, precision, steps, timing
from uia_jax.evaluation import queries
from uia_jax.model.towers import NO_LABEL, Towers
from uia_jax.rank.retrieval import Retriever
from uia_jax.train import negatives
from uia_jax.train.batches import Batches
from uia_jax.train.context import TrainingContext
from uia_jax.train.negatives import Mining, Retrieve, Triples
from uia_jax.train.settings import Tuning
from uia_jax.train.teaching import Teaching


def by_bm25(context: TrainingContext, mining: Mining) -> Retrieve:
    """Return the miner of phase 1, which ranks items by keywords."""

    def retrieve(_: int, requests: np.ndarray) -> Sequence[np.ndarray]:
        texts = context.dataset.texts.take(requests).to_pylist()
        return context.bm25().search(texts, mining.negatives.depth)

    return retrieve


def by_towers(context: TrainingContext, tuning: Tuning, params: Params) -> Retrieve:
    """Return the miner of phase 2, which ranks items by the towers `params`."""
    options, tokens = tuning.mining.negatives, context.dataset.tokens

    @functools.cache
    def miner() -> Retriever:
        return context.retriever(tuning.model, devices.replicate(params), tuning.judging.retrieval)

    def retrieve(task: int, requests: np.ndarray) -> Sequence[np.ndarray]:
        label = task if options.mine_with_label or "heads" in params else NO_LABEL
        labels = [label] * len(requests)
        vectors = miner().encoder.requests([tokens[request] for request in requests], labels)
        return list(miner().catalogue.dense.index.search(vectors, options.depth)[1])

    return retrieve


def triples(context: TrainingContext, tuning: Tuning, phase: int, start: Params) -> Triples:
    """Return a phase's triples of all tasks, mined once for all the rows of a study."""
    mining, parts = tuning.mining, []
    if phase == 1:
        retrieve, key = by_bm25(context, mining), context.key(mining)
    else:
        retrieve = by_towers(context, tuning, start)
        key = [context.key(tuning), devices.checksum(start)]
    teaching, stage = Teaching(context, tuning), context.workdir.shared.stage
    denoise = None if mining.negatives.denoise is None else teaching.is_false
    key = [key, tuning.model.longest] if denoise else key  # The teacher reads so many tokens.
    for task in map(Task.named, tuning.judging.tasks):
        name = f"phase{phase}/{Task(task).label}"
        with stage(f"negatives/{name}", key) as folder:
            mined = negatives.task_triples(
                context.dataset, mining, phase, task, retrieve, folder, denoise
            )
        if losses.Loss(tuning.model.loss).needs_teacher:
            with stage(f"teacher/{name}", [key, tuning.model.longest]) as folder:
                mined = teaching.scored(mined, folder)
        parts.append(negatives.thinned(mined, tuning.share_of(task), mining.seed, phase))
    return Triples.joined(parts)


def validator(context: TrainingContext, tuning: Tuning) -> loop.Validate | None:
    tasks = queries.validation(context.dataset, tuning.judging)

    def validate(params: Params) -> dict[str, float]:
        retriever = context.retriever(tuning.model, params, tuning.judging.retrieval)
        return queries.validation_scores(retriever, tasks)

    return validate if tasks else None


def objective(
    context: TrainingContext, tuning: Tuning, phase: int, start: WeightsId
) -> loop.Objective:
    params = context.weights.load(tuning.model, start)
    return _objective(context, tuning, phase, params, triples(context, tuning, phase, params))


def _objective(
    context: TrainingContext, tuning: Tuning, phase: int, params: Params, mined: Triples
) -> loop.Objective:
    backbone, dataset = context.workdir.backbone, context.dataset
    asked = context.encoders.execution.precision
    towers = Towers.of(tuning.model, backbone, asked, tuning.train.remat)
    steps.check_batch(tuning.train, len(mined.task))
    batches = Batches(tuning, towers, backbone.tokenizer, dataset, mined, phase)
    flops = batches.packer.typical_tokens * towers.spec.flops_per_token
    return loop.Objective(
        params,
        towers.text_loss(chunk_rows=batches.packer.chunk_rows),
        batches,
        batches.order.steps_per_epoch,
        flops,
        validator(context, tuning),
        triples=len(mined.task),
        validation_flops=float(dataset.tokens.offsets[dataset.item_count])
        * towers.spec.flops_per_token,
        bfloat16=precision.in_bfloat16(context.workdir, asked, flops),
    )


def _check_affordable(context: TrainingContext, tuning: Tuning, phases: int) -> None:
    """Refuse, before any mining, what a CPU cannot finish. Random negatives cost as much."""
    dataset, mining, parts = context.dataset, tuning.mining, []
    for task in map(Task.named, tuning.judging.tasks):
        requests, positives = negatives.capped_pairs(dataset, mining.caps, task, mining.seed, 1)
        drawn = np.random.default_rng(0).integers(dataset.item_count, size=len(requests))
        scores = np.zeros((len(requests), 2), np.float32)
        part = Triples(np.full(len(requests), task), requests, positives, drawn, scores)
        parts.append(negatives.thinned(part, tuning.share_of(task)))
    untuned = context.weights.load(tuning.model, UNTUNED)
    draft = _objective(context, tuning, 1, untuned, Triples.joined(parts))
    count = budgets.uncapped(tuning.train, draft.steps_per_epoch)
    timing.check_affordable(tuning.train, draft, count, phases)


def train(context: TrainingContext, tuning: Tuning, phases: int) -> list[WeightsId]:
    """Run the phases, and name the weights that each one kept, after the untuned ones."""
    names, config = [UNTUNED], tuning.train
    unbounded = devices.on_cpu() and not budgets.is_capped(config)
    if unbounded and hosts.agree(not logbook.read(context.workdir)):
        _check_affordable(context, tuning, phases)
    for phase in range(1, phases + 1):
        build = functools.partial(objective, context, tuning, phase, names[-1])
        names.append(loop.train(context.workdir, phase, tuning.train, build, context.key(tuning)))
    return names
