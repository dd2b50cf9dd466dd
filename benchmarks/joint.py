"""The joint model's training on frozen text vectors, for us and for PyTorch.

Both sides have the same weights and batches, and hold the batches on their device.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa

from benchmarks import shapes
from benchmarks.turns import OURS, Side
from benchmarks.workloads import Options, Peer, our_steps
from rankcore.data import tables
from rankcore.data.schema import TRAIN, Events, Items
from rankcore.data.tasks import Task
from rankcore.retrieval.base import TrainingData
from rankcore.runtime import devices
from rankcore.train import precision
from uia_jax.joint import loss, training
from uia_jax.joint.batches import Batch
from uia_jax.joint.examples import Examples
from uia_jax.joint.settings import JointSettings, recommended_training

STEPS = 20  # Of a round.
SEARCH_SHARE, QUERY_WORDS = 0.3, 3
YEAR = 365 * 86_400


class Size(NamedTuple):
    """The size of a generated log. The defaults are those of the `journeys` data set."""

    items: int = 12_000
    users: int = 22_000
    events: int = 176_000
    text_width: int = 384


def generated_log(size: Size) -> TrainingData:
    """Generate a log with Zipfian items, in which a search has the first words of its item."""
    rng, texts = np.random.default_rng(0), shapes.texts(size.items, 19)

    def drawn(weights: np.ndarray) -> np.ndarray:
        return rng.choice(len(weights), size.events, p=weights / weights.sum())

    def vectors(asked: Sequence[Any]) -> np.ndarray:
        return np.random.default_rng(len(asked)).standard_normal((len(asked), size.text_width), "f")

    def names(numbers: np.ndarray) -> pa.Array:
        return tables.strings(numbers.astype(str).tolist())

    item, user = drawn(1 / (np.arange(size.items) + 50)), drawn(rng.lognormal(0, 0.6, size.users))
    searches, lengths = rng.random(size.events) < SEARCH_SHARE, 1 + drawn(np.ones(QUERY_WORDS))
    pairs = zip(item[searches], lengths[searches], strict=True)
    query, queries = tables.numbered(
        tables.strings([" ".join(texts[row].split()[:length]) for row, length in pairs])
    )
    request = np.full(size.events, -1)
    request[searches] = size.items + query
    task, time = np.where(searches, Task.SEARCH, -1), np.sort(rng.uniform(0, YEAR, size.events))
    split, users = np.full(size.events, TRAIN), names(np.arange(size.users))
    events = Events(item, task, request, user, time, split, queries, users)
    attributes = pa.table({"brand": names(rng.integers(size.items // 10, size=size.items))})
    items = Items(names(np.arange(size.items)), tables.strings(texts), attributes)
    return TrainingData(items, vectors(texts), events, np.arange(size.events), user, vectors)


def prepared(settings: JointSettings, size: Size) -> tuple[Any, tuple[Any, ...], list[Batch]]:
    """Return parameters, the items' and queries' whitened vectors, and a round's batches."""
    examples, rng = Examples(settings, generated_log(size)), np.random.default_rng(0)
    initial = training.initial_params(examples, 0)
    objective = training.objective(examples, recommended_training(), initial)
    # Many parameters start at zero, and would hide a difference between the sides.
    params = jax.tree.map(
        lambda array: np.asarray(array) + 0.02 * rng.standard_normal(array.shape, "f"), initial
    )
    return params, objective.constants, [objective.batch(step)[0] for step in range(STEPS)]


def without_dropout(settings: JointSettings) -> JointSettings:
    return dataclasses.replace(settings, dropout=0, input_dropout=0, id_dropout=0)


def joint_training(side: str, options: Options) -> Side:
    """Time steps at the default settings. Every round has the same batches of a generated log."""
    settings, config = JointSettings(), recommended_training()
    params, texts, batches = prepared(settings, Size())
    note = f"{batches[0].runs.size} moments"
    if side == OURS:
        pieces = [[devices.shard(batch)] for batch in batches]
        dropping = functools.partial(loss.frozen, settings)
        rounds = precision.bfloat16_pays()
        run = our_steps(dropping, config, params, lambda n: pieces[n % STEPS], STEPS, texts, rounds)
        undropped = functools.partial(loss.frozen, without_dropout(settings))
        check = devices.jit(undropped, bfloat16=rounds)
        note += "; in bfloat16" * rounds
        return Side(lambda: check(params, batches[0], *texts), run, note=note, repeats=STEPS)

    import torch

    from benchmarks import joint_twin

    peer = Peer.named(side)
    twin = trained = joint_twin.Twin(settings, params, *texts).to(peer.device)
    inputs = jax.tree.map(lambda array: joint_twin.tensor(np.asarray(array), peer.device), batches)
    if peer.compiled:  # As one graph, since a network this small mostly waits for its launches.
        mode = "reduce-overhead" if peer.device == "cuda" else None
        trained = torch.compile(twin, fullgraph=True, dynamic=False, mode=mode)

    def checked() -> Any:
        value = twin.eval()(inputs[0])
        twin.train()
        return value

    run = peer.steps(twin, config, lambda n: trained(inputs[n % STEPS]), STEPS)
    return Side(peer.call(checked), run, note=note, repeats=STEPS)
