"""UniTRec's training, for us and for PyTorch, on the same weights and examples."""

import functools
from typing import Any

import numpy as np

from benchmarks import shapes, workloads
from benchmarks.turns import OURS, Side
from benchmarks.workloads import Options, Peer, padding_note
from rankcore.nn import weight_maps
from rankcore.runtime import devices
from rankcore.text import backbone as backbones
from rankcore.train import precision
from unitrec_jax.config import UnitrecModel, paper_training
from unitrec_jax.model import bart, pieces, weights
from unitrec_jax.model.framing import Candidate, History

TURNS, TEXT_TOKENS, NEGATIVES = 26, 16, 4
CPU_USERS, GPU_USERS = 4, 64  # The authors gave each of their two GPUs 64.
AUTHORS_SHAPES = {"authors' shapes": (1024, 64), "trimmed": (None, None)}


def workload(options: Options, candidates: int, users: int) -> tuple[Any, ...]:
    """Return a model's config, spec and parameters, some examples, and their operations."""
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


def twin_of(
    peer: Peer, config: Any, spec: Any, params: Any, examples: Any
) -> tuple[Any, Any, float]:
    """Return the PyTorch twin, its inputs, and their share of padding."""
    from unitrec_jax.torch import twin as twins

    tensors = weight_maps.to_torch(params, weights.name_table(spec))
    twin = peer.place(twins.Twin(config, spec, tensors))
    inputs = twins.Inputs(
        *(each.to(peer.device) for each in twins.inputs(examples, *AUTHORS_SHAPES[peer.layout]))
    )
    real = sum(example.size[:2].sum() for example in examples)
    return twin, inputs, 1 - real / (inputs.history.numel() + inputs.candidates.numel())


def unitrec_training(side: str, options: Options) -> Side:
    """Time a training step."""
    size = options.batch or (CPU_USERS if devices.on_cpu() else GPU_USERS)
    config, spec, params, examples, flops = workload(options, 1 + NEGATIVES, size)
    count = workloads.steps_of_a_round()
    if side == OURS:
        layout = pieces.fit([examples], spec, 1024, None)
        loss = functools.partial(bart.loss, bart.UniTRec(spec), 1 + NEGATIVES)
        batch = layout(examples)
        users = np.concatenate([rows.users.ravel() for piece in batch for rows in piece[:2]])
        rounds = precision.bfloat16_pays()
        return Side(
            lambda: sum(devices.jit(loss, bfloat16=rounds)(params, piece) for piece in batch),
            workloads.our_steps(
                loss, paper_training(), params, lambda _: batch, count, bfloat16=rounds
            ),
            (0,),
            3 * flops,
            padding_note((users < 0).mean(), rounds),
            count,
            (users >= 0).sum(),
        )
    peer = Peer.named(side)
    twin, inputs, padding = twin_of(peer, config, spec, params, examples)
    run = peer.steps(twin, paper_training(), lambda _: twin.loss(inputs), count)
    return Side(
        peer.call(lambda: twin.loss(inputs)), run, note=padding_note(padding), repeats=count
    )
