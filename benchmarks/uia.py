"""A step of UIA's training, for us and for PyTorch, on the same weights and batches."""

import functools
import tempfile
from typing import Any

import numpy as np

from benchmarks import shapes, workloads
from benchmarks.turns import OURS, Side
from benchmarks.workloads import Options, Peer, padding_note
from rankcore.data import sources
from rankcore.io import files
from rankcore.nn import encoders, weight_maps
from rankcore.retrieval.bm25 import Bm25
from rankcore.runtime import devices
from rankcore.text import backbone as backbones
from rankcore.train import precision
from rankjax import settings
from uia_jax.data import dataset
from uia_jax.model.towers import Towers
from uia_jax.torch import interchange
from uia_jax.train import negatives
from uia_jax.train.batches import Batches
from uia_jax.train.settings import Tuning

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The texts that the length-grouped peer pads together. The GPU's size has not been tuned.
CPU_GROUP, GPU_GROUP = 16, 256
CPU_BATCH = 64


def _uia(options: Options) -> tuple[Any, ...]:
    name, shape = (MINILM, "minilm") if devices.on_cpu() else ("bert-base-uncased", "bert-base")
    source = name if options.data else shapes.random_backbone(shape)
    changes = {"data.format": "own", "data.split": "auto", "data.path": options.data}
    config: Any = settings.load("uia_esci", changes | {"model.backbone": source})
    usual = CPU_BATCH if devices.on_cpu() else config.train.batch_size
    config.train.batch_size = options.batch or usual
    backbone = backbones.fetch(source, encoders.FAMILIES)
    tables = dataset.open_source(config.data) if options.data else sources.Memory(shapes.shop(7266))
    data = dataset.tokenized(
        dataset.untokenized(tables, config.data), backbone.tokenizer, config.model.longest
    )
    towers = Towers.of(config.model, backbone)
    params = towers.from_one(
        encoders.pretrained_params(towers.spec, backbones.weights(source), source)
    )
    return config, backbone, data, towers, params


def _grouped_vectors(twin: Any, tower: Any, groups: list[Any]) -> Any:
    """Encode groups of texts with a PyTorch tower.

    Their words are looked up together, or each group would make a gradient of the whole table.
    """
    import torch

    ids = [group["input_ids"] for group in groups]
    words = tower.get_input_embeddings()(torch.cat([each.flatten() for each in ids]))
    vectors = []
    for group, part in zip(groups, words.split([each.numel() for each in ids]), strict=True):
        inputs = {
            **group,
            "inputs_embeds": part.view(*group["input_ids"].shape, -1),
            "input_ids": None,
        }
        vectors.append(twin.vectors(tower, inputs))
    return torch.cat(vectors)


def uia_training(side: str, options: Options) -> Side:
    """Time a step of the paper's recipe: two towers, CLS pooling and dropout."""
    config, backbone, data, towers, params = _uia(options)
    tuning = Tuning.of(config)
    bm25 = Bm25.build(data.items.texts.to_pylist())

    def mined(task: int) -> negatives.Triples:
        def retrieve(_: int, requests: np.ndarray) -> Any:
            return bm25.search(data.texts.take(requests).to_pylist(), config.negatives.depth)

        with tempfile.TemporaryDirectory() as folder:
            return negatives.task_triples(
                data, tuning.mining, 1, task, retrieve, files.Path(folder)
            )

    triples = negatives.Triples.joined([mined(task) for task in range(3)])
    batches = Batches(tuning, towers, backbone.tokenizer, data, triples, 1)
    count = workloads.steps_of_a_round()
    steps = range(options.rounds * count)
    if side == OURS:
        made = [batches(step) for step in steps]
        segments = np.concatenate([p.rows.segments.ravel() for (b,) in made for p in b.texts])
        real = (segments >= 0).sum() / len(made)
        loss_of = functools.partial(towers.text_loss, chunk_rows=batches.packer.chunk_rows)
        # Of the last layer, all but the keys and values is computed for CLS alone.
        last_layer = towers.spec.layer.flops_per_token - 4 * towers.spec.layer.width**2
        rounds = precision.bfloat16_pays()
        return Side(
            lambda: devices.jit(loss_of(train=False), bfloat16=rounds)(params, made[0][0]),
            workloads.our_steps(
                loss_of(), config.train, params, made.__getitem__, count, bfloat16=rounds
            ),
            tuple(range(options.rounds)),  # Any of them may have a new shape.
            float(3 * real * (towers.spec.flops_per_token - last_layer)),
            "at most " + padding_note((segments < 0).mean(), rounds),
            count,
            real,
        )

    import torch

    from uia_jax.torch.twin import Twin

    tensors = weight_maps.to_torch(params, interchange.name_table(towers))
    peer = Peer.named(side)
    twin = peer.place(Twin(backbone, towers, tensors))
    group = CPU_GROUP if devices.on_cpu() else GPU_GROUP

    def groups(texts: list[str], tasks: np.ndarray | None) -> tuple[list[Any], Any]:
        """Return inputs of texts of similar length, and the order that undoes the sorting."""
        order = np.argsort(twin.inputs(texts, tasks, 128)["attention_mask"].sum(1).tolist())
        size = group if peer.layout == "length-grouped" else len(texts)
        return [
            twin.inputs([texts[n] for n in part], None if tasks is None else tasks[part], 128)
            for part in np.split(order, range(size, len(texts), size))
        ], torch.tensor(np.argsort(order), device=peer.device)

    inputs = []
    for batch in (triples.take(batches.order(n)) for n in steps):
        requests, items = (
            data.texts.take(e).to_pylist()
            for e in (batch.request, np.append(batch.positive, batch.negative))
        )
        inputs.append((groups(requests, batch.task), groups(items, None)))

    def loss(number: int) -> Any:
        (requests, request_order), (items, item_order) = inputs[number]
        return twin.loss_of(
            _grouped_vectors(twin, twin.query_bert, requests)[request_order]
            @ _grouped_vectors(twin, twin.bert, items)[item_order].T
        )

    masks = [
        each["attention_mask"].cpu().flatten()
        for pair in inputs
        for parts, _ in pair
        for each in parts
    ]
    return Side(
        peer.call(lambda: twin.eval() and loss(0)),
        peer.steps(twin, config.train, lambda n: twin.train() and loss(n), count),
        (0,) if devices.on_cpu() else tuple(range(options.rounds)),  # A GPU tunes for each shape.
        note=padding_note(1 - np.concatenate(masks).mean()),
        repeats=count,
    )
