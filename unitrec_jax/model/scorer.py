"""Scores with UniTRec on a CPU with ONNX Runtime, one history at a time and without padding."""

import concurrent.futures
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rankcore.engines import onnx
from rankcore.nn import outliers
from rankcore.nn.graphs import TOKENS, TYPES, TextGraph
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing
from unitrec_jax.model import graphs, tries
from unitrec_jax.model.bart import BartSpec
from unitrec_jax.model.framing import Candidate, History
from unitrec_jax.model.queries import Scores
from unitrec_jax.model.turn_cache import TurnCache

# Of a trie, which one core decodes. Fewer would wait for the weights, and more would outgrow the
# cache and make their attention to each other costly.
MIN_NODES, NODES = 32, 128
SAMPLES, SAMPLE_TOKENS, END = 12, 12, 2  # BART's end token also starts a candidate.

Arrays = dict[str, np.ndarray]


def _made_up(spec: BartSpec) -> tuple[np.ndarray, np.ndarray, tries.Trie]:
    """Return some texts, their positions as the turns of one history, and their trie."""
    shape = SAMPLES, min(SAMPLE_TOKENS, spec.positions)
    texts = np.random.default_rng(0).integers(spec.vocabulary, size=shape)
    texts[:, 0] = texts[:, -1] = END
    offers = [tries.Offer(0, Candidate(text, np.arange(len(text) - 1)), (0, 0)) for text in texts]
    positions = np.arange(texts.size).reshape(shape) % spec.positions
    return texts, positions, tries.even_tries(offers, 1)[0]


def _history(states: np.ndarray) -> Arrays:
    tokens = np.zeros((1, len(states)), np.int64)  # The graph reads only their shape.
    return {TOKENS: tokens, TYPES: tokens, "states": states}


class Scorer:
    """The graphs of one set of weights, ready to score a history's candidates."""

    def __init__(self, spec: BartSpec, params: Params, int8: bool = False) -> None:
        self._spec, self._params, self._int8 = spec, jax.tree.map(np.asarray, params), int8
        self._cores, self.cache = devices.cores(), TurnCache()
        texts, positions, trie = _made_up(spec)  # Any texts make the same features loud.
        turns = self._texts(texts, positions)
        self._local_layers = self._start(graphs.local_layers, turns, 1)
        (states,) = self._local_layers.run(None, turns)
        self._memories = self._start(graphs.memories, _history(states), self._cores)
        self._decoder = self._start(graphs.decoder, self._memory(states) | self._nodes(trie)[0], 1)

    def _start(self, write: Callable[..., graphs.Outputs], sample: Arrays, threads: int) -> Any:
        """Start a graph. For 8 bits, first see in float32 what it multiplies for the `sample`."""
        graph = TextGraph()
        if self._int8:
            watching = outliers.Watching()
            outputs = write(watching, self._spec, self._params)
            outputs |= {f"x{n}": (x, ["", ""]) for n, x in enumerate(watching.multiplied)}
            seen = onnx.session(watching, outputs, self._cores).run(None, sample)
            graph = outliers.Sparing(seen[len(seen) - len(watching.multiplied) :])
        return onnx.session(graph, write(graph, self._spec, self._params), threads)

    def _side_by_side(self, work: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
        with concurrent.futures.ThreadPoolExecutor(self._cores) as pool:
            return list(pool.map(work, parts))

    def _texts(self, tokens_BxL: np.ndarray, positions_BxL: np.ndarray) -> Arrays:
        return {
            TOKENS: tokens_BxL.astype(np.int64),
            TYPES: positions_BxL.astype(np.int64),
            "words": self._params["words"]["embedding"][tokens_BxL.T.ravel()],
        }

    def _encode(self, turns: Sequence[packing.Text]) -> list[np.ndarray]:
        """Return each turn's states after the local layers, whatever turns it comes with."""
        states: dict[int, np.ndarray] = {}

        def run(members: list[int]) -> None:
            tokens = np.array([turns[member].tokens for member in members])
            positions = np.array([turns[member].types for member in members])
            (found,) = self._local_layers.run(None, self._texts(tokens, positions))
            states.update({member: found[at :: len(members)] for at, member in enumerate(members)})

        share = math.ceil(sum(len(turn.tokens) for turn in turns) / self._cores)
        self._side_by_side(run, onnx.chunks(turns, min(share, onnx.CHUNK_TOKENS)))
        return [states[number] for number in range(len(turns))]

    def _memory(self, states: np.ndarray) -> Arrays:
        halves = self._memories.run(None, _history(states))
        return dict(zip(graphs.memory_shapes(self._spec), halves, strict=True))

    def _nodes(self, trie: tries.Trie) -> tuple[Arrays, np.ndarray]:
        """Return the decoder's inputs, and each node's parent."""
        rows, edges = tries.arrays([trie], 1, len(trie.nodes))
        inputs, places = self._texts(rows.tokens, rows.positions), np.arange(len(trie.nodes))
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
        memory = self._memory(self.cache.states(history, self._encode))
        decode = functools.partial(self._decode, memory)
        offers = [tries.Offer(0, each, (0, at)) for at, each in enumerate(candidates)]
        nodes = sum(len(each.tokens) for each in candidates)
        count = min(packing.round_up(nodes / NODES, self._cores), nodes // MIN_NODES)
        work = tries.even_tries(offers, max(1, count))
        for trie, (head, logs) in zip(work, self._side_by_side(decode, work), strict=True):
            trie.read(head, logs, [scores])
        return scores


def agreement(exact: Sequence[Scores], rounded: Sequence[Scores]) -> float:
    """Return the worse head's correlation between two engines, about each query's mean."""

    def centred(queries: Sequence[Scores], head: int) -> np.ndarray:
        scores: list[Any] = [each[head] for each in queries]
        return np.concatenate([each - each.mean() for each in scores])

    pairs = [(centred(exact, h), centred(rounded, h)) for h in (0, 1) if exact[0][h] is not None]
    return min(float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-12)) for a, b in pairs)
