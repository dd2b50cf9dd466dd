"""The paper's baselines as `Model`s over a BERT or RoBERTa text encoder.

Axes: B examples, T turns, N candidates, D width.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankcore import engines
from rankcore.nn import encoders, layers
from rankcore.nn.encoders import bert
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model.framing import in_reading_order
from unitrec_jax.model.queries import Query, Recipe, Scores
from unitrec_jax.model.user_encoders import UserEncoder

MAX_TURNS = 50
UNBERT_TURNS, UNBERT_TURN_TOKENS, UNBERT_TOKENS = 20, 20, 300
COSINE_SCALE = 20.0
USER_BLOCK = 64


class Batch(NamedTuple):
    texts: packing.Packed
    turns: Any  # [B, T]: rows of the encoded texts, or -1.
    candidates: Any  # [B, N]
    keys: Any  # [B]
    weights: Any  # [B]: one over the batch's size, or 0 past its end.


class Baseline:
    def __init__(self, config: UnitrecConfig, backbone: Backbone) -> None:
        self.config, self._start = config, backbone.tokenizer.start
        self._end = backbone.tokenizer.end
        self.kind = config.model.architecture
        pooling = "mean" if self.kind == "embedding" else "cls"
        self._pretrained = bert.BertSpec.from_config(
            backbone.config, pooling, devices.compute_dtype(config.precision)
        )
        # UNBERT's embedding of each item's segment takes the place of the token types.
        types = 1 + UNBERT_TURNS if self.kind == "unbert" else self._pretrained.types
        self.spec = dataclasses.replace(self._pretrained, types=types)
        self.users = UserEncoder(self.kind, self.spec.layer)
        self._max_turns = {"sim": 1, "unbert": 0}.get(self.kind, MAX_TURNS)
        self._user_vectors = devices.jit(self._user)

    def initial_params(self) -> Params:
        source = self.config.backbone
        key = jax.random.key(self.config.seed)
        width = self.spec.layer.width
        encoder = encoders.pretrained_params(self._pretrained, backbones.weights(source), source)
        if self.kind == "unbert":
            types = np.minimum(np.arange(self.spec.types), self._pretrained.types - 1)
            encoder["types"]["embedding"] = encoder["types"]["embedding"][types]
            return {
                "encoder": encoder,
                "score_head": layers.INIT(key, (width,)),
                "bias": jnp.zeros(1),
            }
        turns = jnp.zeros((1, self._max_turns, width))
        head = jax.jit(self.users.init)(key, turns, jnp.ones(turns.shape[:2], bool)).get("params")
        return {"encoder": encoder} | ({"user": head} if head else {})

    def _text(
        self, parts: Sequence[np.ndarray], limit: int, numbered: bool = False
    ) -> packing.Text:
        limit = min(limit, self.spec.max_tokens)
        tokens = np.concatenate([[self._start], *parts]).astype(np.int32)[:limit]
        segments = np.repeat([0, *range(len(parts))], [1, *map(len, parts)])[:limit]
        return packing.Text(tokens, segments if numbered else 0)

    def texts(self, query: Query) -> tuple[list[packing.Text], list[packing.Text]]:
        """What is encoded for the user, and for each candidate."""
        model, read = self.config.model, in_reading_order(query.history, self.config)
        if self.kind == "unbert":
            turns = [
                np.append(turn[:-1][:UNBERT_TURN_TOKENS], self._end) for turn in read[:UNBERT_TURNS]
            ]
            pairs = (
                [candidate[: model.candidate_tokens], *turns] for candidate in query.candidates
            )
            return [], [self._text(parts, UNBERT_TOKENS, numbered=True) for parts in pairs]
        candidates = [
            self._text([candidate], model.candidate_tokens) for candidate in query.candidates
        ]
        if self.kind == "sim" or not read:
            return [self._text(read, model.history_tokens)], candidates
        past = [self._text([turn], model.candidate_tokens) for turn in query.history[-MAX_TURNS:]]
        return past, candidates

    def _indexed(
        self, queries: Sequence[Query]
    ) -> tuple[list[packing.Text], np.ndarray, list[list[int]]]:
        """The distinct texts, and the rows among them of each query's turns and candidates."""
        rows: dict[bytes, int] = {}
        distinct: list[packing.Text] = []

        def row(text: packing.Text) -> int:
            if (key := text.tokens.tobytes()) not in rows:
                rows[key] = len(distinct)
                distinct.append(text)
            return rows[key]

        turns, candidates = np.full((len(queries), self._max_turns), -1, np.int32), []
        for number, (past, offered) in enumerate(map(self.texts, queries)):
            turns[number, : len(past)] = [row(text) for text in past]
            candidates.append([row(text) for text in offered])
        return distinct, turns, candidates

    def _user(self, params: Params, turns_BxTxD: Any, present_BxT: Any, keys_B: Any = None) -> Any:
        """The vector whose product with a candidate's is the score, [B, D]."""
        if self.kind == "unbert":
            return jnp.broadcast_to(params["score_head"], (len(present_BxT), self.spec.layer.width))
        user: Any = self.users.apply(
            {"params": params.get("user", {})}, turns_BxTxD, present_BxT, keys_B
        )
        return COSINE_SCALE * encoders.unit(user) if self.kind == "embedding" else user

    def _loss(self, chunk_rows: int | None, params: Params, batch: Batch) -> jax.Array:
        network = self.spec.module(self.config.train.remat)
        vectors = encoders.embed(network, params["encoder"], batch.texts, True, chunk_rows)
        vectors = encoders.unit(vectors) if self.kind == "embedding" else vectors
        users = self._user(params, vectors[batch.turns], batch.turns >= 0, batch.keys)
        scores = jnp.einsum("bd,bnd->bn", users, vectors[batch.candidates])
        clicked = jnp.zeros_like(scores).at[:, 0].set(1)
        if self.kind == "unbert":  # Pointwise, as in its paper.
            return (
                optax.sigmoid_binary_cross_entropy(scores + params["bias"], clicked).mean(1)
                @ batch.weights
            )
        return optax.softmax_cross_entropy(scores, clicked) @ batch.weights

    def recipe(self, samples: Sequence[Sequence[Query]]) -> Recipe:
        config, size = self.config, self.config.train.batch_size

        def keyed(texts: list[packing.Text], step: int) -> list[packing.Text]:
            keys = packing.text_keys(np.arange(len(texts)), config.seed, step).tolist()
            return [text._replace(key=key) for text, key in zip(texts, keys, strict=True)]

        longest = {"unbert": UNBERT_TOKENS, "sim": config.model.history_tokens}.get(self.kind, 0)
        longest = min(max(longest, config.model.candidate_tokens), self.spec.max_tokens)
        streams = [[keyed(self._indexed(batch)[0], 0)] for batch in samples]
        packer = packing.Packer.fit(streams, longest, config.train.chunk_tokens)

        def pack(queries: Sequence[Query], step: int) -> list[Batch]:
            texts, turns, candidates = self._indexed(queries)
            (packed,) = packer([keyed(texts, step)])
            places = np.resize(packed.places, size * (self._max_turns + len(candidates[0])))
            examples = np.arange(size) % len(queries)  # The last batch of an epoch is filled up.
            weights = ((np.arange(size) < len(queries)) / len(queries)).astype(np.float32)
            keys = packing.text_keys(np.arange(size), config.seed, step, 1)
            return [
                Batch(
                    packed._replace(places=places),
                    turns[examples],
                    np.array(candidates)[examples],
                    keys,
                    weights,
                )
            ]

        flops = packer.typical_tokens * self.spec.flops_per_token
        return Recipe(pack, functools.partial(self._loss, packer.chunk_rows), flops)

    def score(self, params: Params, queries: Sequence[Query]) -> list[Scores]:
        texts, turns, candidates = self._indexed(queries)
        config = self.config
        engine = engines.start(config.engine, self.spec, params["encoder"], config.chunk_tokens)
        vectors = engine.encode(texts)
        if self.kind == "embedding":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        scores = []
        for start in range(0, len(queries), USER_BLOCK):
            block = turns[np.minimum(np.arange(start, start + USER_BLOCK), len(queries) - 1)]
            users = np.asarray(
                self._user_vectors(params, *devices.shard((vectors[block], block >= 0)))
            )
            offered = candidates[start : start + USER_BLOCK]
            scores += [
                Scores(vectors[rows] @ user, None)
                for rows, user in zip(offered, users, strict=False)
            ]
        return scores
