"""Writes UniTRec as three ONNX graphs, which need no padding.

`local_layers` encodes turns, `memories` makes each decoder layer's keys and values of a history's
turns, and `decoder` takes those and a trie of candidates. Axes: T nodes of the trie.
"""

import numpy as np

from rankcore.nn import graphs
from rankcore.nn.graphs import TextGraph, Value
from rankcore.runtime.devices import Params
from unitrec_jax.model.bart import POSITION_OFFSET, BartSpec

WORDS = 1024  # Whose logits are computed at a time, so that they stay in the cache.

Outputs = dict[str, tuple[Value, list[str | int]]]


def memory_shapes(spec: BartSpec) -> dict[str, list[str | int]]:
    """Return the shapes of each layer's keys and then its values, by name."""
    heads, features = spec.decoder.heads, spec.decoder.head_width
    shapes: dict[str, list[str | int]] = {}
    for depth in range(spec.decoder_depth):
        shapes[f"keys_{depth}"] = [1, heads, features, "history"]
        shapes[f"values_{depth}"] = [1, heads, "history", features]
    return shapes


def _embedded(graph: TextGraph, spec: BartSpec, params: Params, side: str, more: Value) -> Value:
    """Add the embedding layer. It is given the words' rows, to spare it a copy of their table."""
    words = graph.input("words", np.float32, ["tokens", spec.encoder.width])
    more = graph("Reshape", more, [-1, spec.encoder.width])
    x = graph("Add", graph("Mul", words, spec.embedding_scale), more)
    return graph.norm(x, params[f"{side}_norm"], spec.encoder.epsilon)


def _positions(graph: TextGraph, table: Params) -> Value:
    return graph("Gather", table["embedding"][POSITION_OFFSET:], graph.types_LxB)


def _encoded(graph: TextGraph, spec: BartSpec, params: Params, x: Value, depths: range) -> Value:
    for depth in depths:
        x = graphs.encoder_layer(graph, spec.encoder, params[f"encoder_{depth}"], x, None, False)
    return x


def local_layers(graph: TextGraph, spec: BartSpec, params: Params) -> Outputs:
    """Write the graph from turns of one length to their states. A type is a global position."""
    in_turn = graph("Gather", params["local_positions"]["embedding"], graph.positions_Lx1)
    positions = graph("Add", _positions(graph, params["encoder_positions"]), in_turn)
    x = _embedded(graph, spec, params, "encoder", positions)
    x = _encoded(graph, spec, params, x, range(spec.local_layers))
    return {"states": (x, ["tokens", spec.encoder.width])}


def memories(graph: TextGraph, spec: BartSpec, params: Params) -> Outputs:
    """Write the graph from the states of a history's turns to the decoder's memories."""
    x = graph.input("states", np.float32, ["length", spec.encoder.width])
    x = _encoded(graph, spec, params, x, range(spec.local_layers, spec.encoder_depth))
    halves = [
        half
        for depth in range(spec.decoder_depth)
        for half in graphs.remember(
            graph, spec.decoder, params[f"decoder_{depth}"]["cross_attention"], x
        )
    ]
    shapes = memory_shapes(spec)
    return {name: (each, shapes[name]) for name, each in zip(shapes, halves, strict=True)}


def _log_total(graph: TextGraph, logits: Value) -> Value:
    """Add each row's logsumexp, [T, 1]. LogSoftmax is vectorised, and ReduceLogSumExp is not."""
    firsts = (graph("Gather", each, [0], axis=1) for each in (logits, graph("LogSoftmax", logits)))
    return graph("Sub", *firsts)


def decoder(graph: TextGraph, spec: BartSpec, params: Params) -> Outputs:
    """Write the graph from a trie to its states and softmax totals. A node's type is its depth."""
    layer = spec.decoder
    history = [graph.input(name, np.float32, shape) for name, shape in memory_shapes(spec).items()]
    own = graph.hide(graph.input("ancestors", np.float32, ["length", "length"]))
    x = _embedded(graph, spec, params, "decoder", _positions(graph, params["decoder_positions"]))
    for depth, memory in enumerate(zip(history[::2], history[1::2], strict=True)):
        part = params[f"decoder_{depth}"]
        x = graphs.attention(graph, layer, part["attention"], x, own)
        x = graphs.attention(graph, layer, part["cross_attention"], x, memory=memory)
        x = graphs.feed_forward(graph, layer, part["feed_forward"], x)
    outputs: Outputs = {"states": (x, ["length", layer.width])}
    if spec.perplexity:
        needed = graph("Gather", x, graph.input("needed", np.int64, ["predicting"]))
        blocks = graph.products(needed, params["words"]["embedding"].T, WORDS)
        totals = graph("Concat", *(_log_total(graph, logits) for logits in blocks), axis=1)
        outputs["totals"] = graph("Reshape", _log_total(graph, totals), [-1]), ["predicting"]
    return outputs
