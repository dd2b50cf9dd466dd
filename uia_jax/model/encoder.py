"""Towers with their weights: token ids in, vectors out."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from rankcore import engines
from rankcore.data.ragged import Ragged
from rankcore.runtime import devices, progress
from rankcore.text.backbone import Backbone
from uia_jax.config import UiaConfig
from uia_jax.data.requests import Past, Request, identity
from uia_jax.model.towers import NO_LABEL, Framer, Towers


class Encoder:
    def __init__(self, config: UiaConfig, backbone: Backbone, params: devices.Params) -> None:
        """`params` are on the devices."""
        self.config, self.backbone, self.params = config, backbone, params
        self.towers = Towers.from_config(config, backbone)
        self._engines = {
            name: engines.start(config.engine, self.towers.spec, params[name], config.chunk_tokens)
            for name in self.towers.names
        }
        self._frame = Framer(backbone.tokenizer, config.model.task_label)
        # As many texts as a chunk has tokens, twice: enough that the last, partial chunk is cheap.
        self.block = 2 * devices.inference_tokens(config.chunk_tokens) * devices.count()

    def _encode(
        self, tower: str, tokens: Iterable[np.ndarray], tasks: Iterable[int], limit: int
    ) -> np.ndarray:
        spec = self.towers.spec
        limit = min(limit, spec.max_tokens)
        texts = [self._frame(ids, task, limit) for ids, task in zip(tokens, tasks, strict=False)]
        vectors = self._engines[tower].encode(texts)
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


def request_vectors(encoder: Encoder, requests: Sequence[Request | Past]) -> np.ndarray:
    """[requests, D]. Equal requests are encoded once."""
    keys = [identity(request) for request in requests]
    distinct = dict(zip(keys, requests, strict=True))
    encoded = encoder.requests(
        [r.tokens for r in distinct.values()], [task for task, _ in distinct]
    )
    rows = {key: row for row, key in enumerate(distinct)}
    return encoded[[rows[key] for key in keys]]
