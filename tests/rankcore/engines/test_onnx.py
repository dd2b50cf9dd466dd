"""ONNX Runtime against JAX, and the choice between engines."""

import dataclasses

import jax
import numpy as np
import pytest

from rankcore import engines
from rankcore.config import Execution
from rankcore.engines import onnx
from rankcore.errors import RunError
from rankcore.nn import encoders
from rankcore.runtime import devices, hosts
from rankcore.text import backbone
from rankjax.cli import demo
from uia_jax.config import recommended
from uia_jax.model.encoder import Encoder
from uia_jax.model.towers import Towers

TEXTS = ["", "usb hub " * 80, *list(demo.texts().values())[:40]]


@pytest.fixture(scope="module")
def start(bert_folder):
    pretrained = backbone.fetch(str(bert_folder), encoders.FAMILIES)
    tensors = backbone.weights(str(bert_folder))

    def start(engine, change=lambda tower: tower, precision=None, **settings):
        model = dataclasses.replace(recommended().model, **settings)
        towers = Towers.of(model, pretrained)
        tower = change(encoders.pretrained_params(towers.spec, tensors, "tiny"))
        params = devices.replicate(towers.from_one(tower))
        return Encoder(model, pretrained, params, Execution(precision, engine=engine))

    return start


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_float32_gives_jaxs_vectors(start, pooling):
    asked = [(number % 3, text) for number, text in enumerate(TEXTS)]
    ours, theirs = (start(engine, pooling=pooling) for engine in ("onnx", "jax"))
    np.testing.assert_allclose(ours.request_texts(asked), theirs.request_texts(asked), atol=1e-5)
    assert ours.item_texts([]).shape == (0, ours.towers.width)


def test_int8_is_close_and_the_same_alone_or_on_any_processor(start, monkeypatch):
    exact, encoder = start("onnx").item_texts(TEXTS), start("onnx_int8")
    rounded = encoder.item_texts(TEXTS)
    assert 1e-4 < np.abs(rounded - exact).max() < 0.02
    alone = np.concatenate([encoder.item_texts([text]) for text in TEXTS])
    np.testing.assert_allclose(alone, rounded, atol=1e-6)
    monkeypatch.setattr(onnx, "eight_bits", lambda: "uint8")
    np.testing.assert_allclose(start("onnx_int8").item_texts(TEXTS), rounded, atol=1e-6)


def test_auto_takes_int8_only_where_it_pays_and_agrees(start, monkeypatch):
    def telling(tower):
        """Random layers give all texts nearly one vector, unless the words outweigh them."""
        return jax.tree.map(lambda p: p / 3 if p.ndim == 2 else p, tower) | {
            "words": tower["words"]
        }

    def with_outlier(tower):
        """A feature so large that 8 bits leave nothing of the others."""
        bias = np.where(np.arange(16) == 0, np.float32(300), 0)
        return telling(tower) | {"norm": tower["norm"] | {"bias": bias}}

    tokens = start("auto").tokenize(list(demo.texts().values()))
    assert start("auto", telling).choose_engine(tokens) == "onnx"
    monkeypatch.setattr(engines, "INT8_FROM_ITEMS", len(tokens))
    assert start("auto", telling).choose_engine(tokens) == "onnx_int8"
    assert start("auto", telling).choose_engine(tokens, len(tokens) - 1) == "onnx"
    assert start("auto", with_outlier).choose_engine(tokens) == "onnx"
    assert start("onnx", telling).choose_engine(tokens) == "onnx"


def test_auto_is_jax_for_bfloat16_many_hosts_and_accelerators(start, monkeypatch):
    assert start("auto", precision="bfloat16").engine == "jax"
    spec = start("auto").towers.spec
    for module, name, value in [(hosts, "many", True), (devices, "on_cpu", False)]:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, lambda value=value: value)
            assert engines.resolve("auto", spec.layer.dtype) == "jax"


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("engine", engines.ENGINES)
def test_a_vector_that_is_not_finite_is_never_returned(start, engine):
    damaged = start(engine, lambda tower: jax.tree.map(lambda p: np.where(p > 1, np.nan, p), tower))
    with pytest.raises(RunError, match="not finite"):
        damaged.item_texts(TEXTS[2:3])
