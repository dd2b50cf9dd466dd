"""What an encoder family offers, and what can be done with any of them."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

import flax.linen as nn
import jax

from rankcore.nn import graphs, layers, weight_maps
from rankcore.runtime.devices import Params
from rankcore.text import packing


class Spec(Protocol):
    """One model of a family. Hashable, so that compiled programs can be cached by it."""

    @classmethod
    def from_config(
        cls, config: Mapping[str, Any], pooling: str, dtype: str, rate: float | None = None
    ) -> Self:
        """From a Hugging Face config. `rate` replaces its dropout rates."""

    @property
    def layer(self) -> layers.LayerSpec: ...

    @property
    def depth(self) -> int: ...

    @property
    def pooling(self) -> str: ...

    @property
    def width(self) -> int: ...

    @property
    def max_tokens(self) -> int: ...

    @property
    def flops_per_token(self) -> int: ...

    def __hash__(self) -> int: ...

    def module(self, remat: bool = False) -> nn.Module:
        """Maps packed rows to a vector for each text. Its layers are named `layer_0` and up."""

    def write(self, graph: graphs.TextGraph, params: Params) -> graphs.Value:
        """Adds the same network to an ONNX graph, and returns its vectors."""

    def name_table(self) -> weight_maps.NameTable: ...

    def own_tensors(self, tensors: weight_maps.Tensors) -> weight_maps.Tensors:
        """A published checkpoint's tensors, without prefix, buffers and task heads."""


def embed(
    model: nn.Module,
    params: Params,
    packed: packing.Packed,
    train: bool = False,
    chunk_rows: int | None = None,
) -> jax.Array:
    """The vectors of a batch's texts, [texts, D].

    With `chunk_rows` this is gradient caching: the forward pass keeps only the vectors, and the
    backward pass encodes each chunk again, with the same dropout masks.
    """

    def encode(rows: packing.Rows) -> Any:
        return model.apply({"params": params}, rows, train)

    if chunk_rows and len(packed.rows.tokens) > chunk_rows:
        # A chunk takes every n-th row, so that each device keeps its own rows.
        chunks = jax.tree.map(
            lambda array: array.reshape(chunk_rows, -1, array.shape[-1]).swapaxes(0, 1), packed.rows
        )
        vectors = jax.lax.map(jax.checkpoint(encode, prevent_cse=False), chunks).swapaxes(0, 1)
    else:
        vectors = encode(packed.rows)
    return vectors.reshape(-1, vectors.shape[-1])[packed.places]


def unit(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(-1, keepdims=True) + 1e-24)


def abstract_params(spec: Spec) -> Params:
    rows, _ = packing.fill([], [], 1, packing.MIN_WIDTH)
    return jax.eval_shape(spec.module().init, jax.random.key(0), rows)["params"]


def pretrained_params(spec: Spec, tensors: weight_maps.Tensors, name: str) -> Params:
    own = spec.own_tensors(tensors)
    return weight_maps.from_torch(own, spec.name_table(), abstract_params(spec), name)
