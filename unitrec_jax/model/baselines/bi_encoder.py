"""Baselines that encode each text alone, and score by the product with a vector of the user.

Axes: B examples, T turns (oldest first, padding last), N candidates, V texts, D width.
"""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankcore import engines
from rankcore.data.ragged import Ragged
from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model.baselines.base import (
    COSINE_SCALE,
    FEW_TURNS,
    GROUPS,
    Baseline,
    Batch,
    Distinct,
    Indexed,
)
from unitrec_jax.model.queries import Query, Recipe, Scores

MAX_TURNS = 50
USER_BLOCK = 64
CACHED_TEXTS = 2**18


def mean(turns_BxTxD: jax.Array, present_BxT: jax.Array) -> jax.Array:
    return (turns_BxTxD * present_BxT[..., None]).sum(1) / present_BxT.sum(1, keepdims=True)


def last(states_BxTxD: jax.Array, present_BxT: jax.Array) -> jax.Array:
    return states_BxTxD[jnp.arange(len(present_BxT)), present_BxT.sum(1) - 1]


def _unit(vectors: Any) -> Any:
    """Normalise JAX's or NumPy's vectors. With the second, any number needs no compilation."""
    return vectors * ((vectors**2).sum(-1, keepdims=True) + 1e-24) ** -0.5


def _trimmed(turns_BxT: np.ndarray) -> np.ndarray:
    return turns_BxT if (turns_BxT[:, FEW_TURNS:] >= 0).any() else turns_BxT[:, :FEW_TURNS]


class BiEncoder(Baseline):
    """A baseline with one vector for each item and one for the user.

    With `baseline.residual` it starts as the cosine with the history's mean vector.
    """

    max_turns = MAX_TURNS
    cosine = False
    freezes = True  # Whether its texts are the items' own, which a frozen backbone encodes once.

    def __init__(self, config: UnitrecConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.frozen = ("encoder",) if config.baseline.frozen and self.freezes else ()
        self._user_vectors = devices.jit(self._user)
        self._items: dict[bytes, np.ndarray] = {}
        self._cache: dict[bytes, np.ndarray] = {}
        self._encoder: Params | None = None
        self._started: engines.Engine | None = None

    @abc.abstractmethod
    def user_encoder(self) -> nn.Module | None:
        """Return the network from turns, their presence and dropout keys to [B, D].

        None takes the mean of the turns.
        """

    def initial_params(self) -> Params:
        params, width = {"encoder": self.pretrained_encoder()}, self.spec.layer.width
        if network := self.user_encoder():
            blank = jnp.zeros((1, self.max_turns, width)), jnp.ones((1, self.max_turns), bool)
            key = jax.random.key(self.config.seed)
            params["user"] = jax.jit(network.init)(key, *blank)["params"]
        if self.residual:
            maps = ("item", "user") if network else ("item",)
            params["residual"] = {name: np.zeros((width, width), np.float32) for name in maps}
        return params

    def item_text(self, tokens: np.ndarray) -> packing.Text:
        return self.text([tokens], self.config.model.candidate_tokens)

    def user_texts(self, history: Sequence[np.ndarray]) -> list[packing.Text]:
        return [self.item_text(turn) for turn in history[-MAX_TURNS:] or [np.zeros(0, np.int32)]]

    def index(self, queries: Sequence[Query]) -> Indexed:
        rows, turns = Distinct(), np.full((len(queries), self.max_turns), -1, np.int32)
        pools: dict[int, np.ndarray] = {}  # Queries that rank the whole catalogue share one list.
        for number, (history, offered) in enumerate(queries):
            past = rows(self.user_texts(history))
            turns[number, : len(past)] = past
            if id(offered) not in pools:
                pools[id(offered)] = rows([self.item_text(tokens) for tokens in offered])
        return Indexed(rows.texts, turns, [pools[id(query.candidates)] for query in queries])

    def _item(self, params: Params, vectors_VxD: Any) -> Any:
        if not self.residual:
            return _unit(vectors_VxD) if self.cosine else vectors_VxD
        units = _unit(vectors_VxD)
        return _unit(units + units @ params["residual"]["item"])

    def _user(self, params: Params, turns_BxTxD: Any, present_BxT: Any, keys_B: Any = None) -> Any:
        """Return the vector whose product with a candidate's is the score, [B, D]."""
        user: Any = mean(turns_BxTxD, present_BxT)
        if network := self.user_encoder():
            # Fresh layers expect features of about one.
            scale = self.spec.layer.width**0.5 if self.residual else 1
            read = network.apply(
                {"params": params["user"]}, turns_BxTxD * scale, present_BxT, keys_B
            )
            user = user + _unit(read) @ params["residual"]["user"] if self.residual else read
        return COSINE_SCALE * encoders.unit(user) if self.cosine or self.residual else user

    def losses(self, params: Params, vectors: jax.Array, batch: Batch) -> jax.Array:
        turns, offered = (self._item(params, vectors[at]) for at in (batch.turns, batch.candidates))
        users = self._user(params, turns, batch.turns >= 0, batch.keys)
        scores = jnp.einsum("bd,bnd->bn", users, offered)
        if self.residual:  # The other examples' candidates are negatives that cost nothing.
            theirs = (batch.candidates[:, :, None] != batch.candidates.ravel()).all(1)
            others = users @ offered.reshape(-1, users.shape[1]).T
            scores = jnp.concatenate([scores, jnp.where(theirs, others, -1e30)], 1)
        return optax.softmax_cross_entropy_with_integer_labels(scores, jnp.zeros(len(scores), int))

    def pretrained_items(self) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        """Return a function that encodes items' tokens with the untuned backbone."""
        engine = self._engine(devices.replicate(self.pretrained_encoder()))
        return lambda items: engine.encode([self.item_text(tokens) for tokens in items])

    def _engine(self, encoder: Params) -> engines.Engine:
        return engines.start(self.config.engine, self.spec, encoder, self.config.chunk_tokens)

    def remember(self, tokens: Ragged, vectors: np.ndarray) -> None:
        """Keep the frozen backbone's vectors of the items, and last of an empty history's."""
        texts = [*map(self.item_text, tokens), *self.user_texts([])]
        self._items = {t.tokens.tobytes(): v for t, v in zip(texts, vectors, strict=True)}

    def recipe(self, samples: Sequence[Sequence[Query]]) -> Recipe:
        if not self.frozen:
            return super().recipe(samples)

        def pack(queries: Sequence[Query], step: int) -> list[Batch]:
            texts, turns, candidates = self.index(queries)
            vectors = np.array([self._items[text.tokens.tobytes()] for text in texts])
            filled = functools.partial(np.resize, vectors)
            indexed = Indexed(texts, _trimmed(turns), candidates)
            return [self.batch(indexed, step, lambda count: filled((count, vectors.shape[1])))]

        def loss(params: Params, batch: Batch) -> jax.Array:
            return self.losses(params, batch.texts, batch) @ batch.weights

        turns = pack(samples[0], 0)[0].turns.size
        return Recipe(pack, loss, 2 * turns * self.spec.layer.flops_per_token, GROUPS)

    def _encode(self, encoder: Params, texts: Sequence[packing.Text]) -> np.ndarray:
        """Return the distinct texts' vectors, encoding only those that are not cached."""
        if self._encoder is not encoder:
            self._encoder, self._started, self._cache = encoder, None, {}
        cache = self._cache  # Another thread may replace it meanwhile.
        if len(cache) > max(CACHED_TEXTS, 2 * len(texts)):
            cache = self._cache = {}
        keyed = {text.tokens.tobytes(): text for text in texts}
        if new := [key for key in keyed if key not in self._items and key not in cache]:
            self._started = self._started or self._engine(encoder)
            vectors = self._started.encode([keyed[key] for key in new])
            cache.update(zip(new, vectors, strict=True))
        return np.array([(self._items if k in self._items else cache)[k] for k in keyed])

    def score(self, params: Params, queries: Sequence[Query]) -> list[Scores]:
        texts, turns, candidates = self.index(queries)
        added = {name: part for name, part in params.items() if name != "encoder"}
        maps = {"residual": jax.tree.map(np.asarray, params.get("residual"))}
        vectors = self._item(maps, self._encode(params["encoder"], texts))
        gathered = functools.lru_cache(1)(lambda rows: vectors[np.frombuffer(rows, np.int32)])
        scores = []
        for start in range(0, len(queries), USER_BLOCK):
            block = _trimmed(turns[np.arange(start, start + USER_BLOCK).clip(max=len(turns) - 1)])
            users = self._user_vectors(added, *devices.shard((vectors[block], block >= 0)))
            offered = candidates[start : start + USER_BLOCK]
            scores += [
                Scores(gathered(rows.tobytes()) @ user, None)
                for rows, user in zip(offered, np.asarray(users), strict=False)
            ]
        return scores
