"""The frozen sentence encoder whose vectors the next-item model reads."""

from collections.abc import Iterable

import numpy as np

from rankcore import engines
from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from unitrec_jax.config import UnitrecConfig

WEIGHTS = "encoder"  # Their name in a workdir.


def spec_of(config: UnitrecConfig, backbone: Backbone) -> encoders.Spec:
    pooling = "cls" if backbone.pooling == "cls" else "mean"
    return encoders.spec_of(backbone.config, pooling, devices.compute_dtype(config.precision))


def pretrained_params(config: UnitrecConfig, backbone: Backbone) -> Params:
    tensors = backbones.weights(config.backbone)
    return encoders.pretrained_params(spec_of(config, backbone), tensors, config.backbone)


class TextEncoder:
    def __init__(self, config: UnitrecConfig, backbone: Backbone, params: Params) -> None:
        spec, self._start = spec_of(config, backbone), backbone.tokenizer.start
        self._limit = min(config.model.candidate_tokens, spec.max_tokens)
        placed = devices.replicate(params)
        self._engine = engines.start(config.engine, spec, placed, config.chunk_tokens)

    def __call__(self, entries: Iterable[np.ndarray]) -> np.ndarray:
        """From token ids that the end token closes."""
        framed = (np.append(self._start, tokens).astype(np.int32) for tokens in entries)
        return self._engine.encode([packing.Text(tokens[: self._limit]) for tokens in framed])
