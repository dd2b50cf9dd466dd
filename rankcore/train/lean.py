"""The gradient that a CPU takes of a large model, in as little memory as costs no time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rankcore.runtime import allocator, devices
from rankcore.runtime.devices import Params

FROM_BYTES = 2 * 10**8  # Of the weights. A smaller model gains more from running steps at once.


class LeanGradient:
    """The loss and gradient of a batch's pieces, which are summed in place."""

    def __init__(self, loss: Callable[..., jax.Array], bfloat16: bool) -> None:
        def alone(_: Params, *arguments: Any) -> Any:
            return jax.value_and_grad(loss)(*arguments)

        def added(total: Any, *arguments: Any) -> Any:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(loss)(*arguments))

        def zeros(like: Params) -> Params:
            return jax.tree.map(jnp.zeros_like, like)

        jit = functools.partial(devices.jit, bfloat16=bfloat16, compiler_options=devices.CPU_LEAN)
        in_place = functools.partial(jit, donate_argnums=0, keep_unused=True)
        self._alone, self._added = in_place(alone), in_place(added)
        self._zeros, self._zeroed = jit(zeros), in_place(zeros)
        self._compiled: dict[Any, Any] = {}
        # A used gradient, which the next one overwrites. New arrays would not fit into the holes
        # that the old ones leave in the heap, since malloc needs room to align them.
        self.spare: Params | None = None

    def _run(self, program: Any, *arguments: Any) -> Any:
        key = program, *map(jnp.shape, jax.tree.leaves(arguments))
        if key not in self._compiled:
            self._compiled[key] = program.lower(*arguments).compile()
            allocator.release_freed_memory()  # Compiling leaves many small holes.
        return self._compiled[key](*arguments)

    def __call__(self, params: Params, pieces: Sequence[Any], *constants: Any) -> Any:
        spare, self.spare = self.spare or self._zeros(params), None
        if len(pieces) == 1:
            return self._run(self._alone, spare, params, devices.shard(pieces[0]), *constants)
        total = devices.replicate(np.float32(0)), self._zeroed(spare)
        for piece in pieces:
            jax.block_until_ready(total)  # Or each queued piece would hold its activations.
            total = self._run(self._added, total, params, devices.shard(piece), *constants)
        return total

    def device_bytes(self, params: Params, piece: Any, *constants: Any) -> int:
        return devices.working_bytes(self._alone, params, params, devices.shard(piece), *constants)
