"""The gradient that a CPU takes of a large model, in as little memory as costs no time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rankcore.runtime import allocator, devices
from rankcore.runtime.devices import Params
from rankcore.runtime.scratch import Scratch

FROM_BYTES = 2 * 10**8  # Of the weights. A smaller model has too little memory to save.


class LeanGradient:
    """`jax.value_and_grad` of a loss, which overwrites a used gradient if it has one.

    A new gradient would not fit into the holes that an old one leaves in the heap, since malloc
    needs room to align its arrays.
    """

    def __init__(self, loss: Callable[..., jax.Array], bfloat16: bool) -> None:
        def overwriting(_: Params, *arguments: Any) -> Any:
            return jax.value_and_grad(loss)(*arguments)

        jit = functools.partial(
            devices.jit, bfloat16=bfloat16, compiler_options=devices.CPU_GRADIENT
        )
        self._program = jit(overwriting, donate_argnums=0, keep_unused=True)
        self._zeros = jit(functools.partial(jax.tree.map, jnp.zeros_like))
        self._compiled: dict[Any, Any] = {}  # By the shapes of a piece.
        self._scratch = Scratch()
        self.used: list[Params] = []

    def __call__(self, params: Params, piece: Any, *constants: Any) -> tuple[jax.Array, Params]:
        shapes = tuple(map(jnp.shape, jax.tree.leaves(piece)))
        if shapes not in self._compiled:
            lowered = self._program.lower(params, params, piece, *constants)
            self._compiled[shapes] = lowered.compile()
            allocator.release_freed_memory()  # Compiling leaves many small holes.
        used = self.used.pop() if self.used else self._zeros(params)
        jax.block_until_ready((used, params))  # The last call has then freed its temporaries.
        self._scratch.expect(self._compiled[shapes].memory_analysis().temp_size_in_bytes)
        return self._compiled[shapes](used, params, piece, *constants)

    def device_bytes(self, params: Params, *arguments: Any) -> int:
        return devices.working_bytes(self._program, params, params, *arguments)
