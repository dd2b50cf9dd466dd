"""The personalization network with its weights, and its inputs."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rankcore.retrieval.requests import Request
from rankcore.runtime import devices
from uia_jax.model.personal_network import Context, Personalizer, PersonalSpec

BLOCK = 1024


@functools.cache
def _program(spec: PersonalSpec, method: str) -> Any:
    def apply(params: devices.Params, inputs: Any) -> Any:
        return Personalizer(spec).apply({"params": params}, *inputs, method=method)

    return devices.jit(apply)


@dataclasses.dataclass(frozen=True)
class Personal:
    """A trained personalization network."""

    spec: PersonalSpec
    params: devices.Params  # On the devices.

    def __call__(self, method: str, *inputs: Any) -> np.ndarray:
        """Apply a method of the network to arrays of any length, in two shapes."""
        total, results = len(jax.tree.leaves(inputs)[0]), []
        size = 1 if total == 1 else BLOCK
        for start in range(0, total, size):
            rows = np.minimum(np.arange(start, start + size), total - 1)
            block = devices.shard(
                jax.tree.map(functools.partial(np.take, indices=rows, axis=0), inputs)
            )
            results.append(np.asarray(_program(self.spec, method)(self.params, block)))
        return np.concatenate(results)[:total]


def context_of(
    asked: Sequence[Request],
    encode: Callable[[Sequence[tuple[int, str]]], np.ndarray],
    items: np.ndarray,
    limit: int,
) -> Context:
    """Build the network's inputs from the last `limit` events of each request's history."""
    histories = [request.history[-limit:] for request in asked]
    past = [
        pair for each in histories for pair in zip(each.tasks.tolist(), each.requests, strict=True)
    ]
    vectors = encode([*((request.task, request.text) for request in asked), *past])
    present = np.arange(limit) < np.array([len(history) for history in histories])[:, None]
    past_requests, past_items = np.zeros((2, *present.shape, items.shape[1]), np.float32)
    past_requests[present] = vectors[len(asked) :]
    past_items[present] = items[np.concatenate([history.items for history in histories])]
    task, user = np.array([(request.task, request.user) for request in asked], np.int32).T
    return Context(vectors[: len(asked)], task, user, past_requests, past_items, present)
