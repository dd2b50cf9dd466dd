"""The timed work, for us and for each peer, on the same weights, texts and batches."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks import shapes
from rankcore.data import sources
from rankcore.engines import jax as jax_engine
from rankcore.io import files
from rankcore.nn import encoders, weight_maps
from rankcore.runtime import devices
from rankcore.signals.bm25 import Bm25
from rankcore.text import backbone as backbones
from rankcore.text import packing
from rankcore.train import steps
from rankjax import settings
from uia_jax.data import dataset
from uia_jax.model.encoder import Encoder
from uia_jax.model.towers import Towers
from uia_jax.torch import interchange
from uia_jax.train import negatives
from uia_jax.train.batches import Batches
from uia_jax.train.settings import Tuning
from unitrec_jax.config import UnitrecModel, paper_training
from unitrec_jax.model import bart, pieces, scoring, weights
from unitrec_jax.model.framing import Candidate, History

OURS = "rankjax"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TURNS, TEXT_TOKENS, CANDIDATES, NEGATIVES = 26, 16, 37, 4
AUTHORS_SHAPES = {"authors' shapes": (1024, 64), "trimmed": (None, None)}


@dataclasses.dataclass(frozen=True)
class Options:
    data: str | None  # None: generated texts and random weights, with no network.
    rounds: int
    users: int


@dataclasses.dataclass(frozen=True)
class Side:
    check: Callable[[], Any]  # What the sides must agree on, without dropout.
    run: Callable[[int], Any]  # One round.
    warm_up: tuple[int, ...] = (0,)
    flops: float = 0  # Of the matrix products that a round's real tokens need.
    padding: float = 0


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


def _uia(options: Options, name: str) -> tuple[Any, ...]:
    source = MINILM if options.data else shapes.random_backbone("minilm")
    changes = {
        "data.format": "own",
        "data.split": "auto",
        "data.path": options.data,
        "train.batch_size": 64,
    }
    config: Any = settings.load(name, changes | {"model.backbone": source})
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


def uia_training(side: str, options: Options) -> Side:
    """The paper's recipe at batch 64: two towers, CLS pooling, dropout."""
    config, backbone, data, towers, params = _uia(options, "uia_esci")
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
            float((np.concatenate(segments) < 0).mean()),
        )

    from uia_jax.torch.twin import Twin

    twin = Twin(backbone, towers, weight_maps.to_torch(params, interchange.name_table(towers))).to(
        _peer_device()
    )
    inputs = []
    for batch in (triples.take(batches.order(n)) for n in rounds):
        requests, items = (
            data.texts.take(e).to_pylist()
            for e in (batch.request, np.append(batch.positive, batch.negative))
        )
        inputs.append((twin.inputs(requests, batch.task, 128), twin.inputs(items, None, 128)))
    masks = np.concatenate(
        [each["attention_mask"].cpu().flatten() for pair in inputs for each in pair]
    )
    step = _peer_step(twin, config.train, lambda n: twin.train().loss(*inputs[n]))
    return Side(_peer_call(lambda: twin.eval().loss(*inputs[0])), step, padding=1 - masks.mean())


def indexing(side: str, options: Options) -> Side:
    """From texts to vectors, tokenizing included."""
    config, backbone, data, towers, params = _uia(options, "uia_custom")
    texts = data.items.texts.to_pylist()
    by_length = sorted(texts, key=len)
    lengths = np.minimum(data.tokens.lengths[: len(texts)] + 2, config.model.max_item_tokens)
    if side == OURS:
        encoder = Encoder(config.model, backbone, devices.replicate(params), config.execution)

        def encode(texts: list[str]) -> Any:
            return encoder.items(encoder.tokenize(texts))

        framed = [packing.Text(np.zeros(length)) for length in lengths]
        blocks = (framed[at : at + encoder.block] for at in range(0, len(framed), encoder.block))
        padded = sum(
            rows.tokens.size
            for b in blocks
            for rows, _ in jax_engine.chunks(b, devices.inference_tokens(None))
        )
    else:
        from sentence_transformers import SentenceTransformer

        peer = SentenceTransformer(config.model.backbone, device=_peer_device())
        peer.max_seq_length, size = config.model.max_item_tokens, 32 if devices.on_cpu() else 512
        encode = _peer_call(
            functools.partial(peer.encode, batch_size=size, normalize_embeddings=True)
        )
        ordered = lengths[np.argsort([-len(text) for text in texts])]
        padded = sum(
            len(part) * part.max() for part in np.split(ordered, range(size, len(texts), size))
        )
    return Side(
        lambda: encode(by_length[:200] + by_length[-100:]),
        lambda _: encode(texts),
        () if devices.on_cpu() else (0,),
        float(lengths.sum() * towers.spec.flops_per_token),
        1 - lengths.sum() / padded,
    )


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

        with mock.patch.object(devices, "shard", wraps=devices.shard) as sent:
            score()
        rows = (
            call.args[0] if hasattr(call.args[0], "users") else call.args[0][0]
            for call in sent.mock_calls
        )
        padding = np.concatenate([each.users.ravel() < 0 for each in rows]).mean()
        return Side(score, lambda _: score(), (), flops, padding)
    twin, inputs, padding = _unitrec_peer(side, config, spec, params, examples)
    score = _peer_call(lambda: twin(inputs)["perplexity"])
    return Side(score, lambda _: score(), (), padding=padding)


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
            (users < 0).mean(),
        )
    twin, inputs, padding = _unitrec_peer(side, config, spec, params, examples)
    step = _peer_step(twin, paper_training(), lambda _: twin.loss(inputs))
    return Side(_peer_call(lambda: twin.loss(inputs)), step, padding=padding)


# Each workload with its peers.
WORKLOADS: dict[str, tuple[Callable[[str, Options], Side], tuple[str, ...]]] = {
    "uia_training": (uia_training, ("transformers",)),
    "indexing": (indexing, ("sentence-transformers",)),
    "unitrec_scoring": (unitrec_scoring, tuple(AUTHORS_SHAPES)),
    "unitrec_training": (unitrec_training, ("authors' shapes",)),
}
