"""Scores with UniTRec on a CPU with ONNX Runtime, one history at a time and without padding.

One graph turns a history into each decoder layer's keys and values. Another takes those and a trie
of candidates. Axes: E history tokens, T nodes of the trie, D width, V vocabulary.
"""

import concurrent.futures
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rankcore.engines import onnx
from rankcore.nn import graphs, outliers
from rankcore.nn.graphs import TextGraph, Value
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from unitrec_jax.model import tries
from unitrec_jax.model.bart import POSITION_OFFSET, BartSpec
from unitrec_jax.model.framing import Candidate, History
from unitrec_jax.model.queries import Scores

# Of a trie, which one core decodes. Fewer would wait for the weights, and more would outgrow the
# cache and make their attention to each other costly.
MIN_NODES, NODES = 32, 128
WORDS = 1024  # Whose logits are computed at a time, so that they stay in the cache.

SAMPLES, SAMPLE_TOKENS, END = 12, 12, 2  # BART's end token also starts a candidate.

Arrays = dict[str, np.ndarray]
Outputs = dict[str, tuple[Value, list[str | int]]]


def _memory_shapes(spec: BartSpec) -> dict[str, list[str | int]]:
    """Return the shapes of each layer's keys and then its values, by name."""
    heads, features = spec.decoder.heads, spec.decoder.head_width
    shapes: dict[str, list[str | int]] = {}
    for depth in range(spec.decoder_depth):
        shapes[f"keys_{depth}"] = [1, heads, features, "history"]
        shapes[f"values_{depth}"] = [1, heads, "history", features]
    return shapes


def _embedded(graph: TextGraph, spec: BartSpec, params: Params, side: str, more: Value) -> Value:
    words = graph.input("words", np.float32, ["length", spec.encoder.width])
    x = graph("Add", graph("Mul", words, spec.embedding_scale), more)
    return graph.norm(x, params[f"{side}_norm"], spec.encoder.epsilon)


def _lookup(graph: TextGraph, table: Params, rows: Value, offset: int = 0) -> Value:
    return graph("Gather", table["embedding"][offset:], graph("Reshape", rows, [-1]))


def _encoder(graph: TextGraph, spec: BartSpec, params: Params) -> Outputs:
    """Write the graph from a history to the decoder's memories. A token's type is its turn."""
    in_turn = graph.input("local_positions", np.int64, ["length"])
    positions = graph(
        "Add",
        _lookup(graph, params["encoder_positions"], graph.positions_L, POSITION_OFFSET),
        _lookup(graph, params["local_positions"], in_turn),
    )
    x = _embedded(graph, spec, params, "encoder", positions)
    same_turn_ExE = graph("Equal", graph.types_BxL, graph("Transpose", graph.types_BxL))
    local = graph.hide(graph("Cast", same_turn_ExE, to=graphs.FLOAT32))
    for depth in range(spec.encoder_depth):
        bias = local if depth < spec.local_layers else None
        x = graphs.encoder_layer(graph, spec.encoder, params[f"encoder_{depth}"], x, bias, False)
    memories = [
        half
        for depth in range(spec.decoder_depth)
        for half in graphs.remember(
            graph, spec.decoder, params[f"decoder_{depth}"]["cross_attention"], x
        )
    ]
    shapes = _memory_shapes(spec)
    return {name: (each, shapes[name]) for name, each in zip(shapes, memories, strict=True)}


def _log_total(graph: TextGraph, logits: Value) -> Value:
    """Add each row's logsumexp, [T, 1]. LogSoftmax is vectorised, and ReduceLogSumExp is not."""
    firsts = (graph("Gather", each, [0], axis=1) for each in (logits, graph("LogSoftmax", logits)))
    return graph("Sub", *firsts)


def _decoder(graph: TextGraph, spec: BartSpec, params: Params) -> Outputs:
    """Write the graph from a trie to its states and softmax totals. A node's type is its depth."""
    layer = spec.decoder
    history = [graph.input(name, np.float32, shape) for name, shape in _memory_shapes(spec).items()]
    own = graph.hide(graph.input("ancestors", np.float32, ["length", "length"]))
    positions = _lookup(graph, params["decoder_positions"], graph.types_BxL, POSITION_OFFSET)
    x = _embedded(graph, spec, params, "decoder", positions)
    for depth, memory in enumerate(zip(history[::2], history[1::2], strict=True)):
        part = params[f"decoder_{depth}"]
        nodes = graphs.remember(graph, layer, part["attention"], x)
        x = graphs.attention(graph, layer, part["attention"], x, nodes, own)
        x = graphs.attention(graph, layer, part["cross_attention"], x, memory, None)
        x = graphs.feed_forward(graph, layer, part["feed_forward"], x)
    outputs: Outputs = {"states": (x, ["length", layer.width])}
    if spec.perplexity:
        needed = graph("Gather", x, graph.input("needed", np.int64, ["predicting"]))
        blocks = graph.products(needed, params["words"]["embedding"].T, WORDS)
        totals = graph("Concat", *(_log_total(graph, logits) for logits in blocks), axis=1)
        outputs["totals"] = graph("Reshape", _log_total(graph, totals), [-1]), ["predicting"]
    return outputs


class Scorer:
    """Both graphs of one set of weights, ready to score a history's candidates."""

    def __init__(self, spec: BartSpec, params: Params, int8: bool = False) -> None:
        def start(graph: TextGraph, write: Callable[..., Outputs], threads: int) -> Any:
            return onnx.session(graph, write(graph, spec, self._params), threads)

        self._spec, self._params = spec, jax.tree.map(np.asarray, params)
        self._cores = devices.cores()
        self._encoder = start(TextGraph(int8), _encoder, self._cores)
        graph = outliers.Sparing(self._samples()) if int8 else TextGraph()
        self._decoder = start(graph, _decoder, 1)

    def _samples(self) -> list[np.ndarray]:
        """Return what the decoder multiplies for made-up texts.

        Any texts make the same features loud.
        """
        graph = outliers.Watching()
        _decoder(graph, self._spec, self._params)
        outputs: Outputs = {f"x{n}": (x, ["", ""]) for n, x in enumerate(graph.multiplied)}
        length, places = min(SAMPLE_TOKENS, self._spec.positions), np.arange(SAMPLE_TOKENS)
        texts = np.random.default_rng(0).integers(self._spec.vocabulary, size=(SAMPLES, length))
        texts[:, 0] = texts[:, -1] = END
        offers = [tries.Offer(0, Candidate(text, places[: length - 1]), (0, 0)) for text in texts]
        (trie,) = tries.even_tries(offers, 1)
        memory = self._remember(History(texts[0], 0 * places[:length], places[:length]))
        return onnx.session(graph, outputs, self._cores).run(None, memory | self._nodes(trie)[0])

    def _text(self, tokens: np.ndarray, types: np.ndarray) -> Arrays:
        return {
            graphs.TOKENS: tokens[None].astype(np.int64),
            graphs.TYPES: types[None].astype(np.int64),
            "words": self._params["words"]["embedding"][tokens],  # The graphs need no copy of all.
        }

    def _remember(self, history: History) -> Arrays:
        inputs = self._text(history.tokens, history.turns)
        inputs["local_positions"] = history.local_positions.astype(np.int64)
        return dict(zip(_memory_shapes(self._spec), self._encoder.run(None, inputs), strict=True))

    def _nodes(self, trie: tries.Trie) -> tuple[Arrays, np.ndarray]:
        """Return the decoder's inputs, and each node's parent."""
        rows, edges = tries.arrays([trie], 1, len(trie.nodes))
        inputs, places = self._text(rows.tokens[0], rows.positions[0]), np.arange(len(trie.nodes))
        ancestors = (places <= places[:, None]) & (places[:, None] < rows.ends)
        inputs["ancestors"] = ancestors.astype(np.float32)
        if self._spec.perplexity:
            inputs["needed"] = edges.needed[0, : edges.count].astype(np.int64)
        return inputs, edges.parents[0]

    def _decode(self, memory: Arrays, trie: tries.Trie) -> tuple[Any, Any]:
        """Return each node's discriminative score and its token's log-probability, or None."""
        inputs, parents = self._nodes(trie)
        states, *more = self._decoder.run(None, memory | inputs)
        head = logs = None
        if self._spec.discriminative:
            head = np.einsum("td,d->t", states, self._params["score_head"]["kernel"][:, 0])
        if self._spec.perplexity:
            totals = np.zeros(len(states), np.float32)
            totals[inputs["needed"]] = more[0]
            logs = np.einsum("td,td->t", states[parents], inputs["words"]) - totals[parents]
        return head, logs

    def __call__(self, history: History, candidates: Sequence[Candidate]) -> Scores:
        scores = Scores.empty(len(candidates), self._spec.discriminative, self._spec.perplexity)
        decode = functools.partial(self._decode, self._remember(history))
        offers = [tries.Offer(0, each, (0, at)) for at, each in enumerate(candidates)]
        nodes = sum(len(each.tokens) for each in candidates)
        count = min(packing.round_up(nodes / NODES, self._cores), nodes // MIN_NODES)
        work = tries.even_tries(offers, max(1, count))
        with concurrent.futures.ThreadPoolExecutor(self._cores) as pool:
            for trie, decoded in zip(work, pool.map(decode, work), strict=True):
                trie.read(*decoded, [scores])
        return scores


def agreement(exact: Sequence[Scores], rounded: Sequence[Scores]) -> float:
    """Return the worse head's correlation between two engines, about each query's mean."""

    def centred(queries: Sequence[Scores], head: int) -> np.ndarray:
        scores: list[Any] = [each[head] for each in queries]
        return np.concatenate([each - each.mean() for each in scores])

    pairs = [(centred(exact, h), centred(rounded, h)) for h in (0, 1) if exact[0][h] is not None]
    return min(float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12)) for a, b in pairs)
