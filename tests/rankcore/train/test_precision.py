"""Training with bfloat16 products on a CPU: their forms, their error, and the choice."""

import dataclasses
import functools
import re

import jax
import numpy as np
import optax
import pytest

from rankcore.io import files
from rankcore.nn import encoders, layers, products
from rankcore.run.migrations import FORMAT_VERSION
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.text import packing
from rankcore.train import precision
from rankjax import settings
from tests import helpers
from unitrec_jax.model import bart, pieces
from unitrec_jax.model.framing import Candidate, History

RNG = np.random.default_rng(0)


def random_like(shapes):
    return jax.tree.map(lambda each: RNG.normal(0, 0.2, each.shape).astype("f"), shapes)


def uia(bert_folder):
    spec = encoders.spec_of(helpers.read_json(bert_folder / "config.json"), "cls", "float32")
    texts = [packing.Text(np.arange(n, 20), key=n) for n in range(4)]
    rows, _ = packing.fill(texts, [[0, 1], [2, 3]], 2, 64)
    params = random_like(encoders.abstract_params(spec))
    return lambda params: spec.module().apply({"params": params}, rows, True).var(), params


def unitrec(_):
    layer = layers.LayerSpec(32, 2, 64, 1e-5, key_bias=False)
    network = bart.UniTRec(bart.BartSpec(layer, layer, 2, 1, 1, 100, 256, 1.0, False, True, 100))
    places = np.arange(190)
    candidates = [Candidate(RNG.integers(100, size=9), np.arange(8)) for _ in range(2)]
    example = pieces.Example(History(places % 100, places // 8, places % 8), candidates)
    (piece,) = pieces.Layout((192, 24, 16), 2, 192, 8)([example] * 2)
    assert piece.windows is not None
    shapes = jax.eval_shape(network.init, jax.random.key(0), *piece[:3])["params"]
    return functools.partial(bart.loss, network, 2, piece=piece), random_like(shapes)


@pytest.mark.slow
@pytest.mark.parametrize("model", [uia, unitrec])
def test_every_product_of_both_passes_has_the_form_that_xla_runs_fast(model, bert_folder):
    loss, params = model(bert_folder)
    jit = functools.partial(devices.jit, jax.grad(loss), compiler_options=devices.CPU_GRADIENT)
    compiled = jit(bfloat16=True).lower(params).compile()
    text = compiled.as_text()
    types = dict(re.findall(r"(%[\w.\-]+) = (\w+\[[\d,]*\])", text))
    dots = re.findall(r"= (\w+)\S+ dot\((\S+), (\S+)\),.* lhs_contracting_dims={(\d)}", text)
    assert len(dots) >= 48
    for result, left, right, contracted in dots:
        assert (types[left][:4], types[right][:4], result) == ("bf16", "bf16", "f32")
        assert int(contracted) == types[left].count(",")  # The last axis.
    exact = jit()(params)
    error = optax.tree.norm(optax.tree.sub(compiled(params), exact)) / optax.tree.norm(exact)
    assert 1e-4 < error < 3e-2


def test_rounded_products_are_kept_for_the_backward_pass_in_half_the_memory(bert_folder):
    loss, params = uia(bert_folder)

    def kept(params):
        pullback = jax.vjp(jax.checkpoint(loss, policy=products.KEPT), params)[1]
        pullback.args_res = []
        return pullback

    exact, rounded = (
        devices.size(devices.jit(kept, bfloat16=each).eval_shape(params)) for each in (False, True)
    )
    assert 0.5 <= rounded / exact < 0.55


def started(folder, name, **changes):
    config = dataclasses.asdict(settings.load(name, changes))
    files.write_json(
        files.Path(folder) / "config.json", {"format_version": FORMAT_VERSION, "config": config}
    )
    return Workdir(folder)


@pytest.mark.parametrize("name", ["uia_custom", "unitrec_custom", "uia_joint", "shop"])
@pytest.mark.parametrize(("speedup", "chosen"), [(2.2, True), (1.05, False)])
def test_the_choice_is_measured_once_and_a_resume_keeps_it(
    tmp_path, monkeypatch, name, speedup, chosen
):
    monkeypatch.setattr(precision, "bfloat16_speedup", [speedup].pop)
    assert precision.in_bfloat16(started(tmp_path, name), "auto", 1e11) is chosen
    assert precision.in_bfloat16(Workdir(tmp_path), None, 1e11) is chosen
    assert not precision.in_bfloat16(Workdir(tmp_path), "float32", 1e11)


@pytest.mark.parametrize(
    ("name", "changes", "asked"),
    [
        ("uia_esci", {}, None),
        ("unitrec_news", {}, None),
        ("uia_custom", {"precision": None}, "auto"),
    ],
)
def test_paper_configs_and_older_workdirs_keep_float32(tmp_path, monkeypatch, name, changes, asked):
    monkeypatch.setattr(precision, "bfloat16_speedup", lambda: 2.2)
    assert not precision.in_bfloat16(started(tmp_path, name, **changes), asked, 1e11)


@pytest.mark.slow
def test_a_run_trains_in_what_it_chose(uia_run, uia_flags, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "MIN_FLOPS", 0)
    monkeypatch.setattr(precision, "bfloat16_speedup", lambda: 2.2)
    said = helpers.ok(*uia_flags, f"--workdir={tmp_path}", "--config.phases=1")
    assert "Precision: float32" in said and helpers.read_json(tmp_path / "decisions/bfloat16.json")
    rounded, exact = np.array(helpers.losses(tmp_path)), np.array(helpers.losses(uia_run)[:6])
    assert 0 < np.abs(rounded - exact).max() < 0.1
