"""What the baselines share: a text encoder, and batches of the texts that it reads.

Axes: B examples, T turns, N candidates, D width.
"""

import abc
import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rankcore.nn import encoders
from rankcore.nn.encoders import bert
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from rankcore.train import memory, optimizer
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model.queries import Query, Recipe, Scores

COSINE_SCALE = 20.0
FEW_TURNS = 16  # Batches of histories up to so long have a shape of their own.
GROUPS = optimizer.Groups(fresh="^(?!encoder)")


class Batch(NamedTuple):
    """A training batch, whose examples refer to its distinct texts by row."""

    texts: Any  # Packed, or already encoded.
    turns: Any  # [B, T]: rows of the texts, or -1.
    candidates: Any  # [B, N]
    keys: Any  # [B]
    weights: Any  # [B]: one over the batch's size, or 0 past its end.


class Indexed(NamedTuple):
    """Some queries' distinct texts, and the rows among them of each one's turns and candidates."""

    texts: list[packing.Text]
    turns: np.ndarray
    candidates: list[np.ndarray]


class Baseline(abc.ABC):
    """A `Model` that is trained and scored through the vectors of a BERT-like encoder."""

    pooling = "cls"
    max_turns = 0  # Texts that are encoded for a user.
    frozen: Collection[str] = ()

    def __init__(self, config: UnitrecConfig, backbone: Backbone) -> None:
        self.config, self.residual = config, config.baseline.residual
        self.tokenizer, self._source = backbone.tokenizer, backbone.pinned(config.backbone)
        self.spec = self.pretrained = bert.BertSpec.from_config(
            backbone.config,
            "mean" if self.residual else self.pooling,
            devices.compute_dtype(config.precision),
        )

    @property
    def longest(self) -> int:
        """The most tokens that one of its texts can have."""
        return self.config.model.candidate_tokens

    @abc.abstractmethod
    def initial_params(self) -> Params: ...

    @abc.abstractmethod
    def index(self, queries: Sequence[Query]) -> Indexed: ...

    @abc.abstractmethod
    def losses(self, params: Params, vectors: jax.Array, batch: Batch) -> jax.Array:
        """Return each example's loss, [B], from the vectors of the batch's texts."""

    @abc.abstractmethod
    def score(self, params: Params, queries: Sequence[Query]) -> list[Scores]: ...

    def warm(self, params: Params) -> None:
        """Score one text and many, of every width that rows can have."""
        widths = range(packing.MIN_WIDTH // 2, self.longest + packing.MIN_WIDTH, packing.MIN_WIDTH)
        for length, count in itertools.product(widths, (1, FEW_TURNS + 1)):
            texts = [np.append(n, np.full(length, count, np.int32)) for n in range(count)]
            self.score(params, [Query(texts, texts)])

    def pretrained_encoder(self) -> Params:
        source = self._source
        return encoders.pretrained_params(self.pretrained, backbones.weights(source), source)

    def text(self, parts: Sequence[np.ndarray], limit: int) -> packing.Text:
        tokens = np.concatenate([[self.tokenizer.start], *parts]).astype(np.int32)
        return packing.Text(tokens[: min(limit, self.spec.max_tokens)])

    def batch(self, indexed: Indexed, step: int, texts: Callable[[int], Any]) -> Batch:
        """Make a batch.

        `texts` gives the indexed ones, filled up to a count that all batches share.
        """
        size, count = self.config.train.batch_size, len(indexed.candidates)
        examples = np.arange(size) % count  # The last batch of an epoch is filled up.
        candidates = np.array(indexed.candidates)
        return Batch(
            texts(size * (indexed.turns.shape[1] + candidates.shape[1])),
            indexed.turns[examples],
            candidates[examples],
            packing.text_keys(np.arange(size), self.config.seed, step, 1),
            ((np.arange(size) < count) / count).astype(np.float32),
        )

    def _loss(self, chunk_rows: int | None, params: Params, batch: Batch) -> jax.Array:
        network = self.spec.module(self.config.train.remat)
        vectors = encoders.embed(network, params["encoder"], batch.texts, True, chunk_rows)
        return self.losses(params, vectors, batch) @ batch.weights

    def recipe(self, samples: Sequence[Sequence[Query]]) -> Recipe:
        def keyed(texts: list[packing.Text], step: int) -> list[packing.Text]:
            keys = packing.text_keys(np.arange(len(texts)), self.config.seed, step).tolist()
            return [text._replace(key=key) for text, key in zip(texts, keys, strict=True)]

        streams = [[keyed(self.index(batch).texts, 0)] for batch in samples]
        longest = min(self.longest, self.spec.max_tokens)
        packer = packing.Packer.fit(streams, longest, self.config.train.chunk_tokens)
        packer = memory.fitted(packer, self.spec, self.config.train.remat)

        def pack(queries: Sequence[Query], step: int) -> list[Batch]:
            indexed = self.index(queries)
            ((rows, places),) = packer([keyed(indexed.texts, step)])
            return [self.batch(indexed, step, lambda n: packing.Packed(rows, np.resize(places, n)))]

        flops = packer.typical_tokens * self.spec.flops_per_token
        return Recipe(pack, functools.partial(self._loss, packer.chunk_rows), flops, GROUPS)


class Distinct:
    """Numbers texts by their tokens."""

    def __init__(self) -> None:
        self.texts: list[packing.Text] = []
        self._rows: dict[bytes, int] = {}

    def _row(self, text: packing.Text) -> int:
        row = self._rows.setdefault(text.tokens.tobytes(), len(self.texts))
        if row == len(self.texts):
            self.texts.append(text)
        return row

    def __call__(self, texts: Sequence[packing.Text]) -> np.ndarray:
        return np.array([self._row(text) for text in texts], np.int32)
