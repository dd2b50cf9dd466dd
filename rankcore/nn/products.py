"""Matrix products whose gradients run on the fast paths too.

XLA's fast CPU kernels contract the left operand's last axis, and take bfloat16 only for a float32
result. On a CPU, these products round their operands to bfloat16 while JAX's matmul precision is
`bfloat16`, as a TPU's do. Axes: M rows, K contracted, N columns.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.custom_derivatives import SymbolicZero
from jax.experimental import layout

from rankcore.runtime import devices

# A CPU keeps only products for the backward pass, and attention's weights in place of its logits.
# The rest is as quick to compute again as to read.
KEPT_NAME = "kept"
KEPT = jax.checkpoint_policies.save_from_both_policies(
    jax.checkpoint_policies.dots_saveable,
    jax.checkpoint_policies.save_only_these_names(KEPT_NAME),
)


@functools.partial(jax.custom_jvp, nondiff_argnums=[0])
def in_float32(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute an einsum with a float32 result, whose gradient's products keep the operands' type.

    JAX would multiply the float32 cotangent as it is, which takes bfloat16 off the tensor cores.
    """
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


@in_float32.defjvp
def _in_float32_jvp(subscripts: str, operands: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (a, b), (da, db) = operands, tangents
    tangent = jnp.einsum(subscripts, da, b) + jnp.einsum(subscripts, a, db)
    return in_float32(subscripts, a, b), tangent.astype(jnp.float32)


def _pinned(x: jax.Array) -> jax.Array:
    """Make XLA hold `x`, and its cotangent, as an array of its own in row-major order."""
    order = layout.Layout(tuple(range(x.ndim)))
    x = jax.lax.optimization_barrier(layout.with_layout_constraint(x, order))
    return layout.with_layout_constraint(x, order)


def _transposed(x: jax.Array) -> jax.Array:
    """Swap the last two axes in a real copy, which XLA cannot fold back into a product."""
    return _pinned(_pinned(x).mT)


def _multiply(a_MxK: jax.Array, b: jax.Array, by_rows: bool = False) -> jax.Array:
    """Multiply into float32 by `b`, which is [N, K] if `by_rows` and otherwise [K, N]."""
    subscripts = "...mk,...nk->...mn" if by_rows else "...mk,...kn->...mn"
    return jnp.einsum(subscripts, a_MxK, b, preferred_element_type=jnp.float32)


def _copies_a(a: jax.Array, b: jax.Array, by_rows: bool) -> bool:
    """Return whether the gradient of `b` copies less by transposing `a` than the cotangent.

    It contracts their rows, so it needs one of them transposed, and perhaps its own result.
    """
    (m, k), n = a.shape[-2:], b.shape[-2 if by_rows else -1]
    return m * k + by_rows * k * n <= m * n + (not by_rows) * k * n


def _exact_jvp(by_rows: bool, operands: Any, tangents: Any) -> tuple[jax.Array, Any]:
    a, b = operands
    # Both gradients are taken before the pass goes on, so that their cotangent is freed at once.
    da, db = jax.lax.optimization_barrier(
        [None if isinstance(each, SymbolicZero) else each for each in tangents]
    )
    tangent = 0 if da is None else _multiply(da, b, by_rows)
    if db is not None and _copies_a(a, b, by_rows):
        db_KxN = _transposed(db) if by_rows else _pinned(db)
        tangent += jnp.einsum("...km,...kn->...mn", _transposed(a), db_KxN)
    elif db is not None:
        tangent += _transposed(_multiply(db if by_rows else _transposed(db), a, True))
    return _multiply(a, b, by_rows), tangent


_exact = jax.custom_jvp(_multiply, nondiff_argnums=[2])
_exact.defjvp(_exact_jvp, symbolic_zeros=True)


def _in_bfloat16(x: jax.Array) -> jax.Array:
    """Round an operand. XLA would widen it again if it could fold a transpose into the product."""
    return _pinned(x.astype(jnp.bfloat16))


@functools.partial(jax.custom_vjp, nondiff_argnums=[2])
def _rounded(a: jax.Array, b: jax.Array, by_rows: bool) -> jax.Array:
    """Multiply in bfloat16. No rule for tangents could round the gradient's operands alone."""
    return _rounded_forward(a, b, by_rows)[0]


def _rounded_forward(a: jax.Array, b: jax.Array, by_rows: bool) -> tuple[jax.Array, Any]:
    a, b = _in_bfloat16(a), _in_bfloat16(b)
    return _multiply(a, b, by_rows), (a, b)


def _rounded_backward(by_rows: bool, operands: Any, cotangent: jax.Array) -> tuple[Any, Any]:
    (a, b), cotangent = operands, _in_bfloat16(cotangent)
    if copies_a := _copies_a(a, b, by_rows):
        db = _multiply(_transposed(a), cotangent)
    else:
        db = _multiply(_transposed(cotangent), a)
    return _multiply(cotangent, b, not by_rows), _transposed(db) if copies_a == by_rows else db


_rounded.defvjp(_rounded_forward, _rounded_backward)


def _rounds() -> bool:
    return jax.default_matmul_precision.value == "bfloat16"


def kept(x: jax.Array) -> jax.Array:
    """Mark a value for the backward pass. Where products are rounded, it is held in bfloat16."""
    if not (_rounds() and devices.on_cpu()):
        return checkpoint_name(x, KEPT_NAME)
    rounded = checkpoint_name(x.astype(jnp.bfloat16), KEPT_NAME)
    return jax.lax.optimization_barrier(rounded).astype(x.dtype)  # Or XLA would skip the rounding.


def _on_cpu(a: jax.Array, b: jax.Array, by_rows: bool) -> jax.Array:
    rounds = _rounds() or a.dtype == jnp.bfloat16
    operands = a.reshape(-1, a.shape[-1]) if b.ndim == 2 else a, b
    product = (_rounded if rounds else _exact)(*map(jnp.float32, operands), by_rows)
    return product.reshape(*a.shape[:-1], product.shape[-1])


def dense(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """Compute `x @ kernel`, also as the `dot_general` of `nn.Dense`."""
    if not devices.on_cpu():
        return x @ kernel
    return _on_cpu(x, kernel, False).astype(jnp.result_type(x, kernel))


def kept_dense(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """Compute `dense` within a backbone's layer, whose results fill the backward pass's memory."""
    return kept(dense(x, kernel))


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    """Compute `a @ b.mT` in float32: each row of `a` times each row of `b`."""
    if not devices.on_cpu():
        return in_float32("...k,nk->...n" if b.ndim == 2 else "...mk,...nk->...mn", a, b)
    return _on_cpu(a, b, True)
