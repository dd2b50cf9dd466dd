"""ONNX Runtime against JAX, and the choice between engines."""

import dataclasses

import jax
import numpy as np
import pytest

from rankcore import engines
from rankcore.config import Execution
from rankcore.engines import onnx
from rankcore.errors import RunError
from rankcore.nn import encoders, graphs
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


def test_int8_is_close_and_the_same_alone(start):
    exact, encoder = start("onnx").item_texts(TEXTS), start("onnx_int8")
    rounded = encoder.item_texts(TEXTS)
    assert 1e-4 < np.abs(rounded - exact).max() < 0.02
    alone = np.concatenate([encoder.item_texts([text]) for text in TEXTS])
    np.testing.assert_allclose(alone, rounded, atol=1e-6)


@pytest.mark.parametrize("tokens", [2, 50])
@pytest.mark.parametrize("width", [1, 63, 1000])
def test_the_largest_levels_do_not_overflow_and_zeros_stay_zero(tokens, width):
    kernel = np.random.default_rng(0).uniform(-1, 1, (width, 40)).astype("f")
    kernel[:, 0], kernel[:, 1], kernel[:, 2] = 1, -1, 0
    x = np.ones((tokens, width), "f")
    x[0] = 0
    graph, (levels, steps) = graphs.Graph(int8=True), graphs.rounded(kernel)
    y = graph.product(graph.input("x", np.float32, x.shape), kernel)
    (found,) = onnx.session(graph, {"y": (y, [tokens, 40])}, 1).run(None, {"x": x})
    np.testing.assert_allclose(found, x @ levels * steps, rtol=1e-5)
    assert np.abs(levels * steps - kernel).max() <= 1.001 / graphs.LEVELS


def test_a_gelus_negative_values_are_not_clipped():
    x = np.stack([np.linspace(-3, high, 64, dtype="f") for high in (-0.1, 0.1, 4)])
    graph, exact = graphs.Graph(int8=True), jax.nn.gelu(x, approximate=False)
    y = graph.product(graph.activate(graph.input("x", "f", x.shape), "gelu"), np.eye(64, dtype="f"))
    (found,) = onnx.session(graph, {"y": (y, x.shape)}, 1).run(None, {"x": x})
    assert (np.abs(found - exact).max(1) < 0.51 * np.abs(exact).max(1) / graphs.LEVELS).all()


def test_equal_items_are_encoded_once(start, monkeypatch):
    encoder, encoded, encode = start("onnx"), [], onnx.OnnxEngine.encode
    expected, order = encoder.item_texts(TEXTS[:5]), [3, 0, 3, 1, 2, 0, 4, 3]
    monkeypatch.setattr(
        onnx.OnnxEngine, "encode", lambda self, texts: encoded.extend(texts) or encode(self, texts)
    )
    encoder.block = 2
    found = encoder.item_texts([TEXTS[n] for n in order])
    np.testing.assert_allclose(found, expected[order], atol=1e-6)
    assert len(encoded) == 5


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
