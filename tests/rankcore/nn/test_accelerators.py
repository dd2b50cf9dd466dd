"""What can be checked of the accelerators' paths without one."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rankcore.nn import encoders, layers, products, splash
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
    "ours", [products.dense, functools.partial(products.in_float32, "rwd,de->rwe")]
)
def test_a_product_has_the_usual_derivatives(ours):
    rng = np.random.default_rng(0)
    operands = rng.normal(size=(2, 3, 4)).astype("f"), rng.normal(size=(4, 5)).astype("f")
    found, expected = (jax.jit(jax.jacrev(f, (0, 1)))(*operands) for f in (ours, jnp.matmul))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), found, expected)


@pytest.mark.slow
def test_splash_gives_xlas_attention_and_lowers_for_a_tpu(monkeypatch):
    rng, positions = np.random.default_rng(0), np.arange(256)
    inputs = tuple(rng.normal(size=(3, 2, 2, 256, 64)).astype("f"))
    segments = np.stack([positions // 50, positions // 128])
    mask = np.asarray(layers.segment_mask(segments, segments)).copy()
    mask[0] &= positions[:, None] >= positions
    mask[0, 250:] = False

    def with_gradients():
        def attend(queries, keys, values):
            return layers.attend(queries, layers.Memory(keys, values), jnp.asarray(mask))

        def both(*inputs):
            mixed, backward = jax.vjp(attend, *inputs)
            return mixed, *backward(inputs[0])

        return jax.jit(both)

    expected = with_gradients()(*inputs)
    monkeypatch.setenv("RANKJAX_ATTENTION", "splash")
    monkeypatch.setattr(splash.devices, "on_tpu", lambda: True)
    assert not splash.suits(mask[:, :200])
    lowered = jax.export.export(with_gradients(), platforms=["tpu"])(*inputs)
    assert "tpu_custom_call" in lowered.mlir_module()
    monkeypatch.setattr(splash, "attend", functools.partial(splash.attend, interpret=True))
    np.testing.assert_allclose(with_gradients()(*inputs), expected, atol=2e-5)
