"""Writes a network as an ONNX graph, straight from our parameter trees.

A value is its name in the graph. Axes: B texts, L their length, T = L x B tokens, D width,
H heads, F features of a head. States are [T, D], position by position: all first tokens come first.
In that order a head's rows are evenly spaced, so attention can read them in place.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from rankcore.nn.layers import LayerSpec
from rankcore.runtime.devices import Params

Value: TypeAlias = str
Memory: TypeAlias = tuple[Value, Value]  # K keys [B, H, F, K], and their values [B, H, K, F].

TOKENS, TYPES, MASK = "input_ids", "token_type_ids", "attention_mask"
OPSET, IR_VERSION, CONTRIB = 20, 9, "com.microsoft"
LEVELS, MIDDLE = 127, np.uint8(128)
LOWEST_GELU = -0.171
HIDDEN = np.float32(-1e30)  # Added to the logit of a key that must not be seen.
# A logit so far below the largest weighs 1e-26. Any lower, and Intel processors take nine times as
# long over the softmax, whose exponentials underflow.
NEGLIGIBLE = 60.0
FLOAT32, INT64 = 1, 7  # Among ONNX's codes for types.
INLINE_BYTES = 1024  # Shapes and axes must be in the graph itself.


def rounded(kernel_DxN: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel in signed 8-bit levels, and the size of a level in each column.

    An x86 processor without VNNI adds the products of rows 2i and 2i + 1 in 16 bits. So that this
    cannot overflow, the sum of each such pair must fit in 8 bits too.
    """
    pairs = kernel_DxN[:-1:2] + kernel_DxN[1::2]
    largest_N = np.maximum(np.abs(kernel_DxN).max(0), np.abs(pairs).max(0, initial=0))
    steps_N = np.maximum(largest_N / LEVELS, np.float32(1e-20))
    return np.rint(kernel_DxN / steps_N).astype(np.int8), steps_N


class Graph:
    """An ONNX graph being written: standard operators, and products in float32 or in 8 bits."""

    def __init__(self, int8: bool = False) -> None:
        self.int8 = int8
        self.constants: dict[Value, np.ndarray] = {}
        self._nodes: list[tuple[str, list[Value], Value, dict[str, Any]]] = []
        self._inputs: dict[Value, tuple[np.dtype, Sequence[str | int]]] = {}
        self._quantized: dict[Value, tuple[Value, Value]] = {}
        self._from_gelu: set[Value] = set()

    def input(self, name: str, dtype: Any, shape: Sequence[str | int]) -> Value:
        self._inputs[name] = np.dtype(dtype), shape
        return name

    def constant(self, value: Any) -> Value:
        """Add a constant. A Python float becomes float32, and a Python int int64."""
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(value, "f" if isinstance(value, float) else None, "C")
        return name

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node. Inputs that are not values of the graph become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append((operator, names, output, attributes))
        return output

    def _quantize(self, x_TxD: Value) -> tuple[Value, Value]:
        """Return `x` in 8 bits, and the magnitude that each token's last level stands for.

        Each token has its own scale, so a text's vector does not depend on its neighbours.
        """
        if x_TxD not in self._quantized:
            rounding = self._round_gelu if x_TxD in self._from_gelu else self._round
            self._quantized[x_TxD] = rounding(x_TxD)
        return self._quantized[x_TxD]

    def _round(self, x_TxD: Value) -> tuple[Value, Value]:
        """Round in few operators, since a short text pays for each."""
        largest_Tx1 = self("ReduceMax", self("Abs", x_TxD), [1])
        levels = self("QuantizeLinear", self("Div", x_TxD, largest_Tx1), 1 / LEVELS, MIDDLE)
        return levels, largest_Tx1

    def _round_gelu(self, x_TxD: Value) -> tuple[Value, Value]:
        """Round in few passes, since these are the widest states. Their lowest value is known."""
        largest_Tx1 = self("Max", self("ReduceMax", x_TxD, [1]), -LOWEST_GELU)
        steps_T = self("Reshape", self("Mul", largest_Tx1, 1 / LEVELS), [-1])
        middles_T = self("Expand", MIDDLE, self("Shape", steps_T))
        return self("QuantizeLinear", x_TxD, steps_T, middles_T, axis=0), largest_Tx1

    def _multiply(self, x_TxD: Value, kernel: np.ndarray) -> Value:
        if not self.int8:
            return self("MatMul", x_TxD, kernel)
        (x, largest_Tx1), (levels, steps_N) = self._quantize(x_TxD), rounded(kernel)
        inputs = x, levels, largest_Tx1, steps_N / LEVELS, MIDDLE
        return self("MatMulIntegerToFloat", *inputs, domain=CONTRIB)

    def products(self, x_TxD: Value, kernel: np.ndarray, columns: int) -> Iterator[Value]:
        """Yield `x @ kernel`, so many columns at a time."""
        for start in range(0, kernel.shape[1], columns):
            yield self._multiply(x_TxD, kernel[:, start : start + columns])

    def product(self, x_TxD: Value, kernel: np.ndarray) -> Value:
        return next(self.products(x_TxD, kernel, kernel.shape[1]))

    def linear(self, x_TxD: Value, dense: Params) -> Value:
        if "bias" not in dense:
            return self.product(x_TxD, dense["kernel"])
        return self("Add", self.product(x_TxD, dense["kernel"]), dense["bias"])

    def norm(self, x: Value, norm: Params, epsilon: float) -> Value:
        # Several times faster than ONNX Runtime's fused SkipLayerNormalization.
        bias = [norm["bias"]] if "bias" in norm else []
        return self("LayerNormalization", x, norm["scale"], *bias, epsilon=epsilon)

    def activate(self, x: Value, name: str) -> Value:
        if name in ("relu", "tanh"):
            return self(name.title(), x)
        if name == "identity":
            return x
        y = self("Gelu", x, approximate="none" if name == "gelu" else "tanh")
        self._from_gelu.add(y)
        return y

    def unit(self, x_BxD: Value) -> Value:
        return self("Div", x_BxD, self("Max", self("ReduceL2", x_BxD, [1]), 1e-12))

    def hide(self, mask: Value) -> Value:
        """Turn a mask of ones and zeros into what is added to logits: nothing, or HIDDEN."""
        return self("Mul", self("Sub", 1.0, mask), HIDDEN)

    def model(self, outputs: dict[str, tuple[Value, Sequence[str | int]]], whole: bool) -> bytes:
        """Serialise the graph, with float32 outputs of these shapes.

        Unless it is `whole`, it lacks the `large` constants.
        """
        import onnx
        from onnx import helper

        def tensor(name: Value, array: np.ndarray) -> onnx.TensorProto:
            if whole or name not in large:
                return onnx.numpy_helper.from_array(array, name)
            stub = onnx.TensorProto(name=name, dims=array.shape, data_type=code(array.dtype))
            stub.data_location = onnx.TensorProto.EXTERNAL
            stub.external_data.add(key="location", value=name)
            return stub

        code, large = helper.np_dtype_to_tensor_dtype, self.large
        nodes = [helper.make_node(kind, ins, [out], **more) for kind, ins, out, more in self._nodes]
        nodes += [helper.make_node("Identity", [x], [name]) for name, (x, _) in outputs.items()]
        graph = helper.make_graph(
            nodes,
            "rankjax",
            [helper.make_tensor_value_info(n, code(t), s) for n, (t, s) in self._inputs.items()],
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
                for name, (_, shape) in outputs.items()
            ],
            [tensor(name, array) for name, array in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        opsets += [helper.make_opsetid(CONTRIB, 1)] * self.int8
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString()

    @property
    def large(self) -> dict[Value, np.ndarray]:
        """The constants that a session can be given beside the graph, to spare a copy."""
        return {n: array for n, array in self.constants.items() if array.nbytes > INLINE_BYTES}


class TextGraph(Graph):
    """A graph over B texts: all of one length or, if `padded`, with a mask, padded on the right."""

    def __init__(self, int8: bool = False, padded: bool = False) -> None:
        super().__init__(int8)
        self.tokens_LxB, self.types_LxB = self._of_tokens(TOKENS), self._of_tokens(TYPES)
        self._sizes = self("Shape", self.tokens_LxB)
        self._shapes: dict[tuple[int, ...], Value] = {}
        self.positions_L = self("Range", 0, self("Gather", self._sizes, 0), 1)
        self.positions_Lx1 = self("Unsqueeze", self.positions_L, [1])
        self._padded, self._padding_Bx1x1xL = padded, None
        if padded:
            padding_BxL = self("Transpose", self.hide(self.mask()))
            self._padding_Bx1x1xL = self("Unsqueeze", padding_BxL, [1, 2])

    def _of_tokens(self, name: str) -> Value:
        return self("Transpose", self.input(name, np.int64, ["texts", "length"]))

    def mask(self) -> Value:
        """Return one for a text's tokens and zero for padding, [L, B]."""
        if self._padded:
            return self("Cast", self._of_tokens(MASK), to=FLOAT32)
        return self("Expand", 1.0, self._sizes)

    def by_position(self, x_TxD: Value, *features: int) -> Value:
        """Reshape states to [L, B, *features]."""
        if features not in self._shapes:
            self._shapes[features] = self("Concat", self._sizes, features, axis=0)
        return self("Reshape", x_TxD, self._shapes[features])

    def firsts(self, x_TxD: Value) -> Value:
        """Return the state of each text's first token, [B, D]."""
        return self("Gather", self.by_position(x_TxD, -1), 0)

    def offsets(self) -> Value:
        """Return the key's position less the query's, [L, L]."""
        return self("Sub", self.positions_L, self.positions_Lx1)

    def _heads(self, layer: LayerSpec, x_TxD: Value, *order: int) -> Value:
        return self("Transpose", self.by_position(x_TxD, layer.heads, -1), perm=order)

    def remember(self, layer: LayerSpec, keys: Value, values: Value) -> Memory:
        return self._heads(layer, keys, 1, 2, 3, 0), self._heads(layer, values, 1, 2, 0, 3)

    def attend(self, layer: LayerSpec, queries: Value, memory: Memory, bias: Value | None) -> Value:
        """Mix the memory's values for queries that are already scaled.

        `bias` broadcasts to [B, H, L, K].
        """
        logits = self("MatMul", self._heads(layer, queries, 1, 2, 0, 3), memory[0])
        terms = list(filter(None, (bias, self._padding_Bx1x1xL)))
        for term in terms:
            logits = self("Add", logits, term)
        if terms:
            floor = self("Sub", self("ReduceMax", logits, [-1]), NEGLIGIBLE)
            logits = self("Max", logits, floor)
        mixed = self("MatMul", self("Softmax", logits), memory[1])
        return self("Reshape", self("Transpose", mixed, perm=[2, 0, 1, 3]), [-1, layer.width])

    def attend_within(
        self, layer: LayerSpec, queries: Value, keys: Value, values: Value, bias: Value | None
    ) -> Value:
        """Attend to the texts' own tokens. ONNX Runtime's own product spares three transposes."""
        if bias or self._padded or not self.int8:
            return self.attend(layer, queries, self.remember(layer, keys, values), bias)
        # These become [L, B x H, F], and `transBatch` reads them as [B x H, L, F].
        shape = self("Concat", self("Shape", self.positions_L), [-1, layer.head_width], axis=0)
        queries, keys, values = (self("Reshape", x, shape) for x in (queries, keys, values))
        product = functools.partial(self, "FusedMatMul", transBatchB=1, domain=CONTRIB)
        mixed = product(self("Softmax", product(queries, keys, transBatchA=1, transB=1)), values)
        return self("Reshape", self("Transpose", mixed, perm=[1, 0, 2]), [-1, layer.width])


def _keys_and_values(graph: TextGraph, params: Params, x: Value) -> tuple[Value, Value]:
    """Project states without the biases.

    Weights sum to one, so the keys' bias changes nothing, and `attention` adds the values'.
    """
    return graph.product(x, params["key"]["kernel"]), graph.product(x, params["value"]["kernel"])


def remember(graph: TextGraph, spec: LayerSpec, params: Params, x: Value) -> Memory:
    """Project states to what other texts will attend to."""
    return graph.remember(spec, *_keys_and_values(graph, params, x))


def attention(
    graph: TextGraph,
    spec: LayerSpec,
    params: Params,
    x: Value,
    bias: Value | None = None,
    memory: Memory | None = None,
    firsts_only: bool = False,
) -> Value:
    """Add `layers.Attention` to the graph, without dropout. By default `x` attends to itself."""
    out, scale = params["out"], spec.head_width**-0.5
    queries = graph.linear(x, {name: p * scale for name, p in params["query"].items()})
    if memory:
        mixed = graph.attend(spec, queries, memory, bias)
    else:
        mixed = graph.attend_within(spec, queries, *_keys_and_values(graph, params, x), bias)
    if firsts_only:
        x, mixed = graph.firsts(x), graph.firsts(mixed)
    offset = out["bias"] + params["value"]["bias"] @ out["kernel"]
    update = graph.linear(mixed, out | {"bias": offset})
    return graph.norm(graph("Add", update, x), params["norm"], spec.epsilon)


def feed_forward(graph: Graph, spec: LayerSpec, params: Params, x: Value) -> Value:
    hidden = graph.activate(graph.linear(x, params["up"]), spec.activation)
    update = graph.linear(hidden, params["down"])
    return graph.norm(graph("Add", update, x), params["norm"], spec.epsilon)


def encoder_layer(
    graph: TextGraph,
    spec: LayerSpec,
    params: Params,
    x: Value,
    bias: Value | None,
    firsts_only: bool,
) -> Value:
    x = attention(graph, spec, params["attention"], x, bias, firsts_only=firsts_only)
    return feed_forward(graph, spec, params["feed_forward"], x)
