"""The post-norm transformer layer that BERT, RoBERTa and BART have in common.

Axes: R rows, Q query positions, K key positions, D width, H heads, F features of a head.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rankcore.nn import dropout, products


def gelu(x: jax.Array) -> jax.Array:
    """Apply the exact GELU. `jax.nn.gelu` uses erfc, which is several times slower than erf."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": gelu,
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "identity": lambda x: x,
}
Drop = Callable[[jax.Array], jax.Array]
INIT = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class LayerSpec:
    """The sizes and options of a transformer layer, and a maker of its parts."""

    width: int
    heads: int
    hidden: int
    epsilon: float
    activation: str = "gelu"
    dropout: float = 0.0
    attention_dropout: float = 0.0
    key_bias: bool = True
    dtype: str = "float32"  # Of the computation; parameters are always float32.
    drops_attention_output: bool = True

    @property
    def head_width(self) -> int:
        return self.width // self.heads

    @property
    def flops_per_token(self) -> int:
        """The operations of one forward pass's matrix products, attention scores aside."""
        return 2 * self.width * (4 * self.width + 2 * self.hidden)

    def activation_bytes(self, keys: int) -> int:
        """Return what the backward pass keeps of one token that attends to so many `keys`.

        It counts four bytes a number in either precision: norms and softmaxes stay in float32.
        """
        return 4 * (10 * self.width + 3 * self.hidden + 3 * self.heads * keys)

    def dense(self, features: int, name: str, bias: bool = True) -> nn.Dense:
        return nn.Dense(
            features,
            use_bias=bias,
            dtype=self.dtype,
            kernel_init=INIT,
            dot_general=products.kept_dense,
            name=name,
        )

    def norm(self, name: str, bias: bool = True) -> nn.LayerNorm:
        return nn.LayerNorm(
            self.epsilon, dtype=self.dtype, use_bias=bias, use_fast_variance=False, name=name
        )

    def table(self, rows: int, name: str) -> nn.Embed:
        # No dtype: that would cast the whole table to look up a few rows.
        return nn.Embed(rows, self.width, embedding_init=INIT, name=name)


class Memory(NamedTuple):
    """Projected keys and values, each [R, H, K, F]."""

    keys: jax.Array
    values: jax.Array


class Noise(NamedTuple):
    """Dropout keys of the attending tokens [R, Q] and of the attended ones [R, K]."""

    queries: jax.Array
    keys: jax.Array


def segment_mask(query_segments_RxQ: jax.Array, key_segments_RxK: jax.Array) -> jax.Array:
    """Return where query and key belong to one segment, [R, Q, K]."""
    return query_segments_RxQ[:, :, None] == key_segments_RxK[:, None, :]


def split_heads(x_RxQxD: jax.Array, heads: int) -> jax.Array:
    return x_RxQxD.reshape(*x_RxQxD.shape[:2], heads, -1).swapaxes(1, 2)


def join_heads(x_RxHxQxF: jax.Array) -> jax.Array:
    return jax.lax.collapse(x_RxHxQxF.swapaxes(1, 2), 2)


def attention_dropout(module: nn.Module, spec: LayerSpec, noise: Noise | None) -> Drop | None:
    """Return the function that drops the attention weights of `module`, if any are dropped."""
    if noise is None or spec.attention_dropout == 0:
        return None
    heads = jnp.arange(spec.heads)[:, None]
    rows = dropout.combine(dropout.site_keys(module, noise.queries)[:, None], heads)[..., None]
    columns = noise.keys[:, None, None]
    return lambda weights: dropout.drop(weights, spec.attention_dropout, rows, columns)


@jax.custom_jvp
def _softmax(logits: jax.Array) -> jax.Array:
    """Take a softmax whose gradient needs only its result."""
    return jax.nn.softmax(logits)


@_softmax.defjvp
def _softmax_jvp(logits: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    weights = products.kept(_softmax(*logits))
    weighted = weights * tangents[0]
    return weights, weighted - weights * weighted.sum(-1, keepdims=True)


def attend(
    queries_RxHxQxF: jax.Array,
    memory: Memory,
    mask_RxQxK: jax.Array,
    drop: Drop | None = None,
    bias_RxHxQxK: jax.Array | None = None,
) -> jax.Array:
    """Apply scaled dot-product attention. A query with nothing to see gets the mean value."""
    scaled = queries_RxHxQxF * queries_RxHxQxF.shape[-1] ** -0.5
    logits = products.inner(scaled, memory.keys)
    logits = logits if bias_RxHxQxK is None else logits + bias_RxHxQxK
    weights = _softmax(jnp.where(mask_RxQxK[:, None], logits, -1e30))
    weights = drop(weights) if drop else weights
    return products.kept_dense(weights.astype(scaled.dtype), memory.values)


class Attention(nn.Module):
    """Multi-head attention with its residual connection and LayerNorm."""

    spec: LayerSpec

    def setup(self) -> None:
        spec = self.spec
        self.query = spec.dense(spec.width, "query")
        self.key = spec.dense(spec.width, "key", spec.key_bias)
        self.value = spec.dense(spec.width, "value")
        self.out = spec.dense(spec.width, "out")
        self.norm = spec.norm("norm")
        self.dropout = dropout.Dropout(spec.dropout if spec.drops_attention_output else 0)

    def _heads(self, x_RxQxD: jax.Array) -> jax.Array:
        return split_heads(x_RxQxD, self.spec.heads)

    def remember(self, keys_RxKxD: jax.Array, values_RxKxD: jax.Array) -> Memory:
        """Project states to the keys and values that queries will attend to."""
        return Memory(self._heads(self.key(keys_RxKxD)), self._heads(self.value(values_RxKxD)))

    def __call__(
        self,
        x_RxQxD: jax.Array,
        memory: Memory,
        mask_RxQxK: jax.Array,
        noise: Noise | None = None,
        bias_RxHxQxK: jax.Array | None = None,
    ) -> jax.Array:
        queries, drop = self._heads(self.query(x_RxQxD)), attention_dropout(self, self.spec, noise)
        update = self.out(join_heads(attend(queries, memory, mask_RxQxK, drop, bias_RxHxQxK)))
        return self.norm(x_RxQxD + self.dropout(update, noise.queries if noise else None))


class FeedForward(nn.Module):
    """The position-wise network with its residual connection and LayerNorm."""

    spec: LayerSpec

    @nn.compact
    def __call__(self, x: jax.Array, keys: jax.Array | None = None) -> jax.Array:
        spec = self.spec
        hidden = ACTIVATIONS[spec.activation](spec.dense(spec.hidden, "up")(x))
        update = spec.dense(spec.width, "down")(hidden)
        return spec.norm("norm")(x + dropout.Dropout(spec.dropout)(update, keys))


class EncoderLayer(nn.Module):
    """Updates `x` from `context`: the same states, or those from which `x` was picked."""

    spec: LayerSpec

    @nn.compact
    def __call__(
        self,
        x_RxQxD: jax.Array,
        context_RxKxD: jax.Array,
        mask_RxQxK: jax.Array,
        noise: Noise | None = None,
        bias_RxHxQxK: jax.Array | None = None,
    ) -> jax.Array:
        attention = Attention(self.spec, name="attention")
        memory = attention.remember(context_RxKxD, context_RxKxD)
        x = attention(x_RxQxD, memory, mask_RxQxK, noise, bias_RxHxQxK)
        return FeedForward(self.spec, name="feed_forward")(x, noise.queries if noise else None)
