"""Training and UniTRec's scoring, for us and for PyTorch, on the same weights and batches."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import shapes
from benchmarks.turns import OURS, Side
from rankcore.data import sources
from rankcore.io import files
from rankcore.nn import encoders, weight_maps
from rankcore.runtime import devices
from rankcore.signals.bm25 import Bm25
from rankcore.text import backbone as backbones
from rankcore.train import steps
from rankjax import settings
from uia_jax.data import dataset
from uia_jax.model.towers import Towers
from uia_jax.torch import interchange
from uia_jax.train import negatives
from uia_jax.train.batches import Batches
from uia_jax.train.settings import Tuning
from unitrec_jax.config import UnitrecModel, paper_training
from unitrec_jax.model import bart, pieces, scoring, weights
from unitrec_jax.model.framing import Candidate, History

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TURNS, TEXT_TOKENS, CANDIDATES, NEGATIVES = 26, 16, 37, 4
GROUPS = {"length-grouped": 16, "authors' padding": None}  # Texts that are padded together.
AUTHORS_SHAPES = {"authors' shapes": (1024, 64), "trimmed": (None, None)}


@dataclasses.dataclass(frozen=True)
class Options:
    data: str | None  # None: generated texts and random weights, with no network.
    rounds: int
    users: int


def _peer_call(function: Callable[..., Any], grad: bool = False) -> Callable[..., Any]:
    """On a GPU with autocast, and not returning before the work is done."""
    import torch

    def call(*arguments: Any) -> Any:
        with (
            torch.set_grad_enabled(grad),
            torch.autocast("cuda", torch.bfloat16, enabled=not devices.on_cpu()),
        ):
            result = function(*arguments)
        return result.detach().float().cpu().numpy() if isinstance(result, torch.Tensor) else result

    return call


def _peer_device() -> str:
    return "cpu" if devices.on_cpu() else "cuda"


def _peer_step(twin: Any, config: Any, loss: Callable[[int], Any]) -> Callable[[int], Any]:
    from rankcore.torch.parity import twin_optimizer

    update = twin_optimizer(twin, config, 1000)

    def step(number: int) -> Any:
        (value := loss(number)).backward()
        update()
        return value

    return _peer_call(step, grad=True)


def _our_step(
    loss: Any, config: Any, params: Any, batch: Callable[[int], Any]
) -> Callable[[int], Any]:
    stepper, states = steps.Stepper(loss, config, 1000), [steps.fresh_state(params)]

    def step(number: int) -> None:
        states.append(jax.block_until_ready(stepper(states.pop(), batch(number))[0]))

    return step


def _uia(options: Options) -> tuple[Any, ...]:
    source = MINILM if options.data else shapes.random_backbone("minilm")
    changes = {
        "data.format": "own",
        "data.split": "auto",
        "data.path": options.data,
        "train.batch_size": 64,
    }
    config: Any = settings.load("uia_esci", changes | {"model.backbone": source})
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


def _padding(share: float) -> str:
    return f"{share:.0%} padding"


def _grouped_vectors(twin: Any, tower: Any, groups: list[Any]) -> Any:
    """The words are looked up together, or each group would make a gradient of the whole table."""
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
    """The paper's recipe at batch 64: two towers, CLS pooling, dropout."""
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
    rounds = range(options.rounds)
    if side == OURS:
        segments = [
            np.concatenate([p.rows.segments.ravel() for p in batches(n)[0].texts]) for n in rounds
        ]
        real = np.mean([(each >= 0).sum() for each in segments])
        # Of the last layer, all but the keys and values is computed for CLS alone.
        last_layer = towers.spec.layer.flops_per_token - 4 * towers.spec.layer.width**2
        return Side(
            lambda: devices.jit(functools.partial(towers.loss, train=False))(params, batches(0)[0]),
            _our_step(towers.loss, config.train, params, batches),
            tuple({str(jax.tree.map(np.shape, batches(n))): n for n in rounds}.values()),
            float(3 * real * (towers.spec.flops_per_token - last_layer)),
            _padding((np.concatenate(segments) < 0).mean()),
        )

    from uia_jax.torch.twin import Twin

    twin = Twin(backbone, towers, weight_maps.to_torch(params, interchange.name_table(towers))).to(
        _peer_device()
    )

    def groups(texts: list[str], tasks: np.ndarray | None) -> tuple[list[Any], np.ndarray]:
        """Inputs of texts of similar length, and the order that undoes the sorting."""
        order = np.argsort(twin.inputs(texts, tasks, 128)["attention_mask"].sum(1).tolist())
        size = GROUPS[side] or len(texts)
        return [
            twin.inputs([texts[n] for n in part], None if tasks is None else tasks[part], 128)
            for part in np.split(order, range(size, len(texts), size))
        ], np.argsort(order)

    inputs = []
    for batch in (triples.take(batches.order(n)) for n in rounds):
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
    step = _peer_step(twin, config.train, lambda n: twin.train() and loss(n))
    check = _peer_call(lambda: twin.eval() and loss(0))
    return Side(check, step, note=_padding(1 - np.concatenate(masks).mean()))


def _unitrec(options: Options, candidates: int, users: int) -> tuple[Any, ...]:
    source = "facebook/bart-base"
    config = (
        backbones.fetch(source, ["bart"]).config
        if options.data
        else shapes.config("bart-base").to_dict()
    )
    spec = bart.BartSpec.from_config(config, UnitrecModel(), devices.compute_dtype(None))
    if options.data:
        params = weights.pretrained_params(spec, backbones.weights(source), source, 0)
    else:
        params = weights.random_params(spec, 0)
    rng, turn = np.random.default_rng(0), np.arange(TURNS * TEXT_TOKENS)

    def example() -> pieces.Example:
        tokens = rng.integers(4, 50_000, 1 + len(turn))
        history = History(
            tokens, np.append(0, 1 + turn // TEXT_TOKENS), np.append(0, turn % TEXT_TOKENS)
        )
        texts = rng.integers(4, 50_000, (candidates, 1 + TEXT_TOKENS))
        return pieces.Example(
            history, [Candidate(text, np.arange(TEXT_TOKENS - 1)) for text in texts]
        )

    examples = [example() for _ in range(users)]
    return config, spec, params, examples, sum(spec.flops(*e.size.tolist()) for e in examples)


def _unitrec_peer(
    side: str, config: Any, spec: Any, params: Any, examples: Any
) -> tuple[Any, Any, float]:
    from unitrec_jax.torch import twin as twins

    twin = twins.Twin(config, spec, weight_maps.to_torch(params, weights.name_table(spec))).to(
        _peer_device()
    )
    inputs = twins.Inputs(
        *(each.to(_peer_device()) for each in twins.inputs(examples, *AUTHORS_SHAPES[side]))
    )
    real = sum(example.size[:2].sum() for example in examples)
    return twin, inputs, 1 - real / (inputs.history.numel() + inputs.candidates.numel())


def unitrec_scoring(side: str, options: Options) -> Side:
    config, spec, params, examples, flops = _unitrec(
        options, CANDIDATES, 1 if devices.on_cpu() else options.users
    )
    if side == OURS:
        placed = devices.replicate(params)
        (histories, candidates) = zip(*examples, strict=True)

        def score() -> Any:
            return [each.perplexity for each in scoring.score(spec, placed, histories, candidates)]

        return Side(score, lambda _: score(), (), flops)
    twin, inputs, padding = _unitrec_peer(side, config, spec, params, examples)
    score = _peer_call(lambda: twin(inputs)["perplexity"])
    return Side(score, lambda _: score(), (), note=_padding(padding))


def unitrec_training(side: str, options: Options) -> Side:
    config, spec, params, examples, flops = _unitrec(options, 1 + NEGATIVES, options.users)
    if side == OURS:
        layout = pieces.fit([examples], spec, 1024, None)
        loss = functools.partial(bart.loss, bart.UniTRec(spec), 1 + NEGATIVES)
        batch = layout(examples)
        users = np.concatenate([rows.users.ravel() for piece in batch for rows in piece[:2]])
        step = _our_step(loss, paper_training(), params, lambda _: layout(examples))
        return Side(
            lambda: sum(devices.jit(loss)(params, piece) for piece in batch),
            step,
            (0,),
            3 * flops,
            _padding((users < 0).mean()),
        )
    twin, inputs, padding = _unitrec_peer(side, config, spec, params, examples)
    step = _peer_step(twin, paper_training(), lambda _: twin.loss(inputs))
    return Side(_peer_call(lambda: twin.loss(inputs)), step, note=_padding(padding))
