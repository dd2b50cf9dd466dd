"""Encodes texts on a CPU with ONNX Runtime, in float32 or with 8-bit products."""

import collections
import concurrent.futures
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from rankcore.nn import encoders, graphs
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import packing

CHUNK_TOKENS = 256  # Keeps a layer's activations in a core's own cache.
MAX_THREADS_OF_A_CALL = 4  # A short text has no work for more.
SHORT_FLOPS = 4e8  # Less gains little from the other of two cores, which a search has use for.
VECTORS = "sentence_embedding"

# Its official builds report to Microsoft unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def session(graph: graphs.Graph, outputs: dict[str, Any], threads: int) -> Any:
    """Start a session that runs `graph` as it was written. Its threads sleep between calls."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would plan, and keep, memory for each new shape.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    large = {n: onnxruntime.OrtValue.ortvalue_from_numpy(a) for n, a in graph.large.items()}
    if large:
        options.add_external_initializers(list(large), list(large.values()))
    model = graph.model(outputs, whole=False)
    started = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    started.borrowed = large  # It may read these arrays in place.
    return started


def chunks(texts: Sequence[packing.Text], chunk_tokens: int) -> list[list[int]]:
    """Group the texts' numbers by length, so that nothing is padded. The longest come first."""
    by_length = collections.defaultdict(list)
    for number, text in enumerate(texts):
        by_length[len(text.tokens)].append(number)
    found = []
    for length, members in sorted(by_length.items(), reverse=True):
        size = max(1, chunk_tokens // length)
        found += [members[start : start + size] for start in range(0, len(members), size)]
    return found


class OnnxEngine:
    """Many chunks run side by side, each on one thread; a lone chunk gets several threads."""

    def __init__(
        self,
        spec: encoders.Spec,
        params: Params,
        chunk_tokens: int | None = None,
        int8: bool = False,
    ) -> None:
        self._spec, self._params, self._int8 = spec, params, int8
        self._chunk_tokens, self._cores = chunk_tokens or CHUNK_TOKENS, devices.cores()
        self._sessions: dict[int, Any] = {}

    def _session(self, threads: int) -> Any:
        if threads not in self._sessions:
            graph = graphs.TextGraph(self._int8)
            vectors = self._spec.write(graph, jax.tree.map(np.asarray, self._params))
            outputs = {VECTORS: (vectors, ["texts", self._spec.width])}
            self._sessions[threads] = session(graph, outputs, threads)
        return self._sessions[threads]

    def encode(self, texts: Sequence[packing.Text]) -> np.ndarray:
        vectors = np.empty((len(texts), self._spec.width), np.float32)

        def run(model: Any, members: list[int]) -> None:
            tokens = np.array([texts[member].tokens for member in members], np.int64)
            types = np.empty_like(tokens)
            for row, member in enumerate(members):
                types[row] = texts[member].types
            (vectors[members],) = model.run([VECTORS], {graphs.TOKENS: tokens, graphs.TYPES: types})

        work = chunks(texts, self._chunk_tokens)
        if len(work) == 1:
            is_short = len(texts) * len(texts[0].tokens) * self._spec.flops_per_token < SHORT_FLOPS
            threads = 1 if is_short and self._cores == 2 else self._cores
            run(self._session(min(threads, MAX_THREADS_OF_A_CALL)), work[0])
        elif work:
            with concurrent.futures.ThreadPoolExecutor(self._cores) as pool:
                list(pool.map(functools.partial(run, self._session(1)), work))
        return vectors
