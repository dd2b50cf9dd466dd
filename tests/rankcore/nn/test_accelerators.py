"""What can be checked of the accelerators' paths without one."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rankcore.nn import encoders, products
from rankcore.runtime import devices
from rankcore.text import packing
from tests import helpers
from tests.rankcore.nn.test_families import folder_of


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_bfloat16_products_stay_bfloat16_in_the_backward_pass(family, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    spec = encoders.spec_of(helpers.read_json(folder_of(family) / "config.json"), "cls", "bfloat16")
    rows, _ = packing.fill([], [], 2, 64)
    gradient = jax.grad(lambda params: spec.module().apply({"params": params}, rows, True).sum())
    lowered = jax.export.export(devices.jit(gradient), platforms=("tpu", "cuda"))(
        encoders.abstract_params(spec)
    )
    operands = re.findall(
        r"dot_general.*: \(tensor<.*?x(\w+?\d\d)>, tensor<.*?x(\w+?\d\d)>\)", lowered.mlir_module()
    )
    assert len(operands) >= 36 and {kind.rsplit("x")[-1] for pair in operands for kind in pair} == {
        "bf16"
    }


@pytest.mark.parametrize(
    ("ours", "shape", "derivative"),
    [
        (functools.partial(products.in_float32, "rwd,de->rwe"), (4, 5), jax.jacrev),
        (products.dense, (4, 5), jax.jacrev),
        (products.dense, (2, 4, 1), jax.jacrev),
        (products.dense, (4, 5), jax.jacfwd),
        (lambda a, b: products.inner(a, b.mT), (2, 4, 5), jax.jacrev),
    ],
)
def test_a_product_has_the_usual_derivatives(ours, shape, derivative):
    rng = np.random.default_rng(0)
    operands = rng.normal(size=(2, 3, 4)).astype("f"), rng.normal(size=shape).astype("f")
    found, expected = (jax.jit(derivative(f, (0, 1)))(*operands) for f in (ours, jnp.matmul))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), found, expected)
