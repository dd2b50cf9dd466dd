"""What the loop needs to train heads: on frozen vectors, or together with the towers.

Axes: T tasks, B requests of a task, C candidate items, D width.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankcore.data.tasks import Task
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.dense import Dense
from rankcore.run.weights import WeightsId
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.train import loop, memory, optimizer, precision
from rankcore.train.text_losses import TextLoss
from uia_jax.evaluation import queries
from uia_jax.model import heads
from uia_jax.model.towers import NO_LABEL, Framer, Towers
from uia_jax.train import negatives, stages
from uia_jax.train.context import TrainingContext
from uia_jax.train.draws import BARRED, Draw, Draws
from uia_jax.train.settings import Fitting

GROUPS = optimizer.Groups(fresh="^heads/", undecayed="whitening")
CPU_CHUNK_TOKENS = 4096  # A batch of titles fits; one of abstracts would take many gigabytes.


class Piece(NamedTuple):
    """A batch for heads: its requests and then its items.

    Those that are encoded come before the frozen ones.
    """

    texts: tuple[packing.Packed, ...]
    frozen: Any
    noise: Any  # [T * B + C, D]
    targets: Any
    offsets: Any
    positives: Any = None  # The softmax needs only `targets`.
    teacher: Any = None


def _known(context: TrainingContext, towers: Towers, tasks: Sequence[int], draw: Draw) -> Any:
    """Return which items are each request's positives, if the loss reads that."""
    if towers.criterion.is_softmax:
        return None
    each = np.repeat(tasks, draw.requests.shape[1])
    return negatives.known_positives(context.dataset, each, draw.requests.ravel(), draw.items)


def _piece(
    texts: tuple[packing.Packed, ...],
    frozen: np.ndarray,
    draw: Draw,
    known: Any,
    noise: float,
    *seed: int,
) -> list[Piece]:
    shape = draw.requests.size + len(draw.items), frozen.shape[1]
    even = np.random.default_rng([*seed, 1]).random(shape, np.float32) - 0.5  # Of variance 1/12.
    even *= noise * 12**0.5
    return [Piece(texts, frozen, even, draw.targets, draw.offsets, known, draw.teacher)]


def _scales(fitting: Fitting, towers: Towers, tasks: Sequence[int]) -> dict[int, float]:
    """Return what each task's logits are multiplied by."""
    search = fitting.heads.search_scale
    return {task: towers.scale * (search if task == Task.SEARCH else 1) for task in tasks}


def _loss(
    scales: dict[int, float], towers: Towers, params: Params, vectors: Any, piece: Piece
) -> jax.Array:
    names = [heads.name_of(params["heads"], task) for task in (*scales, None)]
    ends = len(piece.targets) // len(scales) * np.arange(1, len(names))
    parts = zip(names, jnp.split(vectors, ends), jnp.split(piece.noise, ends), strict=True)
    *requests, items = (heads.apply(params["heads"], *part, towers.cosine) for part in parts)
    if not towers.criterion.is_softmax:
        column = np.repeat(np.array([*scales.values()], np.float32), ends[0])[:, None]
        known = piece.positives, piece.offsets > BARRED, column, piece.teacher
        return towers.criterion(jnp.concatenate(requests), items, *known)
    scaled = [scale * part for scale, part in zip(scales.values(), requests, strict=True)]
    logits = jnp.concatenate(scaled) @ items.T + piece.offsets
    return optax.softmax_cross_entropy(logits, piece.targets).mean()


def _frozen_validator(
    context: TrainingContext, fitting: Fitting, start: WeightsId
) -> loop.Validate | None:
    """Return a function that scores heads on `valid` from the cached vectors."""
    tuning, events = fitting.tuning, context.dataset.events
    frozen = context.vectors.frozen(tuning.model, start)
    tasks = queries.validation(context.dataset, tuning.judging)
    cosine = Towers.of(tuning.model, context.workdir.backbone).cosine

    def validate(params: Params) -> dict[str, float]:
        index, scores = Dense(heads.Folded.of(params["heads"], None)(frozen.items, cosine)), {}
        for each in tasks:
            plain = frozen.requests(events.request[[group[0] for group in each.events]])
            vectors = heads.Folded.of(params["heads"], each.task)(plain, cosine)
            asked = [
                tuning.judging.retrieval.confined(request)._replace(vector=vector)
                for request, vector in zip(each.requests, vectors, strict=True)
            ]
            found = index.propose(asked, 10)
            scores[Task(each.task).label] = each.ndcg([Ranking(p.rows, p.scores) for p in found])
        return scores

    return validate if tasks else None


def on_frozen_vectors(
    context: TrainingContext,
    fitting: Fitting,
    start: WeightsId,
    initial: Params,
    draws: Draws,
    phase: int,
) -> loop.Objective:
    """Train the heads `initial` on the vectors of the towers named `start`."""
    frozen = context.vectors.frozen(fitting.tuning.model, start)
    towers = Towers.of(fitting.tuning.model, context.workdir.backbone)
    frozen.requests(draws.entities)  # All at once, and not a few for each batch.
    noise = fitting.heads.noise if heads.has_hidden(initial) else 0

    def batch(step: int) -> list[Piece]:
        draw = draws(step)
        vectors = np.concatenate([frozen.requests(draw.requests.ravel()), frozen.items[draw.items]])
        known = _known(context, towers, draws.tasks, draw)
        return _piece((), vectors, draw, known, noise, fitting.tuning.mining.seed, phase, step)

    (sample,), scales = batch(0), _scales(fitting, towers, draws.tasks)
    weights = sum(leaf.size for leaf in jax.tree.leaves(initial)) / (1 + len(draws.tasks))
    return loop.Objective(
        {"heads": initial},
        lambda params, piece: _loss(scales, towers, params, piece.frozen, piece),
        batch,
        draws.steps_per_epoch,
        2.0 * (len(sample.frozen) * weights + sample.targets.size * towers.width),
        _frozen_validator(context, fitting, start),
        groups=GROUPS,
    )


def with_towers(
    context: TrainingContext,
    fitting: Fitting,
    start: WeightsId,
    draws: Draws,
    both: bool,
    phase: int,
) -> loop.Objective:
    """Train the weights named `start`: the heads, and both towers or only the requests'.

    With the items' tower frozen, a step encodes only its requests, yet scores them against
    thousands of items, and validation need not index anew. That is what a CPU can afford.
    """
    tuning, tokens, backbone = fitting.tuning, context.dataset.tokens, context.workdir.backbone
    asked = context.encoders.execution.precision
    towers = Towers.of(tuning.model, backbone, asked, tuning.train.remat)
    stored, seed = context.weights.load(tuning.model, start), (tuning.mining.seed, phase)
    initial = stored if both else {"heads": stored["heads"], "request": stored[towers.names[0]]}
    frame = Framer(backbone.tokenizer, False)
    limit = min(tuning.model.max_tokens, towers.spec.max_tokens)
    items = None if both else context.vectors.frozen(tuning.model, start).items
    noise = fitting.heads.noise * heads.has_hidden(initial["heads"])

    def texts(entities: np.ndarray, task: int, step: int) -> list[packing.Text]:
        keys = packing.text_keys(2 * entities.astype(np.int64) + (task == NO_LABEL), *seed, step)
        return [
            frame(tokens[e], task, limit, key)
            for e, key in zip(entities, keys.tolist(), strict=True)
        ]

    def streams(draw: Draw, step: int) -> list[list[packing.Text]]:
        requests = texts(draw.requests.ravel(), draws.tasks[0], step)
        return towers.streams(requests, texts(draw.items, NO_LABEL, step)) if both else [requests]

    samples = [streams(draws(step), step) for step in range(packing.SAMPLE_BATCHES)]
    longest = tokens[int(tokens.lengths.argmax())]
    width = max(len(frame(longest, task, limit).tokens) for task in (NO_LABEL, 0))
    chunk_tokens = tuning.train.chunk_tokens or (CPU_CHUNK_TOKENS if devices.on_cpu() else None)
    packer = memory.fitted(
        packing.Packer.fit(samples, width, chunk_tokens), towers.spec, towers.remat
    )

    def batch(step: int) -> list[Piece]:
        draw = draws(step)
        frozen = np.zeros((0, towers.width), np.float32) if items is None else items[draw.items]
        known = _known(context, towers, draws.tasks, draw)
        return _piece(packer(streams(draw, step)), frozen, draw, known, noise, *seed, step)

    def of_vectors(params: Params, encoded: jax.Array, piece: Piece) -> jax.Array:
        vectors = jnp.concatenate([towers.unit(encoded), piece.frozen])
        return _loss(_scales(fitting, towers, draws.tasks), towers, params, vectors, piece)

    network, names = towers.spec.module(towers.remat), towers.names if both else ["request"]
    validate, fixed = stages.validator(context, tuning), devices.replicate(stored)
    flops = packer.typical_tokens * towers.spec.flops_per_token
    return loop.Objective(
        initial,
        TextLoss(network, names, of_vectors, packer.chunk_rows),
        batch,
        draws.steps_per_epoch,
        flops,
        None if validate is None else lambda params: validate(fixed | params),
        groups=GROUPS,
        bfloat16=precision.in_bfloat16(context.workdir, asked, flops),
    )
