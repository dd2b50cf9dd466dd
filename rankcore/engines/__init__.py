"""What turns token arrays into vectors, by the name that the `engine` key gives it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from rankcore.engines.jax import JaxEngine
from rankcore.errors import unknown
from rankcore.nn import encoders
from rankcore.runtime.devices import Params
from rankcore.text import packing


class Engine(Protocol):
    def encode(self, texts: Sequence[packing.Text]) -> np.ndarray:
        """[texts, width] in float32."""


# Each takes the model, its parameters on the devices, and `chunk_tokens`.
ENGINES: dict[str, Callable[[encoders.Spec, Params, int | None], Engine]] = {
    "jax": JaxEngine,
}


def start(
    name: str, spec: encoders.Spec, params: Params, chunk_tokens: int | None = None
) -> Engine:
    name = "jax" if name == "auto" else name
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)
    return ENGINES[name](spec, params, chunk_tokens)
