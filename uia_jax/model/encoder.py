"""Towers with their weights: token ids in, vectors out."""

import itertools
from collections.abc import Iterable

import numpy as np

from rankcore import devices, encoding, progress
from rankcore.backbone import Backbone
from rankcore.ragged import Ragged
from uia_jax.config import UiaConfig
from uia_jax.towers import NO_LABEL, Framer, Towers


class Encoder:
    def __init__(self, config: UiaConfig, backbone: Backbone, params: devices.Params) -> None:
        """`params` are on the devices."""
        self.config, self.backbone, self.params = config, backbone, params
        self.towers = Towers.from_config(config, backbone)
        self._frame = Framer(backbone.tokenizer, config.model.task_label)
        # As many texts as a chunk has tokens, twice: enough that the last, partial chunk is cheap.
        self.block = 2 * devices.inference_tokens(config.chunk_tokens) * devices.count()

    def _encode(
        self, tower: str, tokens: Iterable[np.ndarray], tasks: Iterable[int], limit: int
    ) -> np.ndarray:
        spec = self.towers.spec
        limit = min(limit, spec.max_tokens)
        texts = [self._frame(ids, task, limit) for ids, task in zip(tokens, tasks, strict=False)]
        vectors = encoding.encode(spec, self.params[tower], texts, self.config.chunk_tokens)
        if self.towers.cosine:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def tokenize(self, texts: list[str]) -> Ragged:
        model = self.config.model
        return self.backbone.tokenizer(texts, max(model.max_tokens, model.max_item_tokens))

    def requests(self, tokens: Iterable[np.ndarray], tasks: Iterable[int]) -> np.ndarray:
        return self._encode(self.towers.names[0], tokens, tasks, self.config.model.max_tokens)

    def items(self, tokens: Ragged, count: int | None = None) -> np.ndarray:
        """The vectors of all texts, or of the first `count`."""
        rows, limit = range(len(tokens))[:count], self.config.model.max_item_tokens
        vectors = np.empty((len(rows), self.towers.spec.layer.width), np.float32)
        for block in progress.blocks(len(rows), self.block, "Indexing"):
            texts = (tokens[row] for row in rows[block])
            vectors[block] = self._encode("item", texts, itertools.repeat(NO_LABEL), limit)
        return vectors
