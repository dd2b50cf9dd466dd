"""UniTRec's scoring, for us and for PyTorch, on the same weights and examples."""

import re
import warnings
from typing import Any

from benchmarks import unitrec
from benchmarks.turns import OURS, Side
from benchmarks.workloads import Options, Peer, padding_note
from rankcore.runtime import devices
from unitrec_jax.model import scoring
from unitrec_jax.model.recommender import ONNX_ENGINES
from unitrec_jax.model.scorer import Scorer
from unitrec_jax.model.turn_cache import TurnCache

CANDIDATES = 37
# The layers that each of PyTorch's 8-bit peers rounds. With all of them it no longer agrees, so the
# second takes only the largest products, which BART's loud features leave alone.
INT8_LAYERS = {"int8": ".*", "partly-int8": r"lm_head|.*encoder_attn\.[kv]_proj"}


def _in_8_bits(twin: Any, layers: str) -> Any:
    """Quantize the linear layers whose names match, dynamically and with a scale per channel."""
    import torch
    from torch.ao import quantization

    chosen = {
        name: quantization.per_channel_dynamic_qconfig
        for name, module in twin.named_modules()
        if isinstance(module, torch.nn.Linear) and re.fullmatch(layers, name)
    }
    with warnings.catch_warnings(action="ignore"):  # It is deprecated in favour of torchao.
        return quantization.quantize_dynamic(twin, chosen, inplace=True)


def unitrec_scoring(side: str, options: Options) -> Side:
    """Time the scoring of an impression of NewsRec's usual size.

    Our side forgets its turns before each round, unless it is the `warm` one.
    """
    users = options.batch or (1 if devices.on_cpu() else unitrec.GPU_USERS // 4)
    config, spec, params, examples, flops = unitrec.workload(options, CANDIDATES, users)
    if side.startswith(OURS) and options.engine in ONNX_ENGINES:
        scorer = Scorer(spec, params, ONNX_ENGINES[options.engine])

        def one_by_one() -> Any:
            if side == OURS:
                scorer.cache = TurnCache()
            return [scorer(*example).perplexity for example in examples]

        return Side(one_by_one, lambda _: one_by_one(), (0,), flops, options.engine)
    if side == OURS:
        placed = devices.replicate(params)
        (histories, candidates) = zip(*examples, strict=True)

        def score() -> Any:
            return [each.perplexity for each in scoring.score(spec, placed, histories, candidates)]

        return Side(score, lambda _: score(), (), flops)
    name, _, last = side.rpartition(" ")
    peer = Peer.named(name if last in INT8_LAYERS else side)
    twin, inputs, padding = unitrec.twin_of(peer, config, spec, params, examples)
    if last in INT8_LAYERS:
        twin = _in_8_bits(twin, INT8_LAYERS[last])
    score = peer.call(lambda: twin(inputs)["perplexity"])
    return Side(score, lambda _: score(), (), note=padding_note(padding))
