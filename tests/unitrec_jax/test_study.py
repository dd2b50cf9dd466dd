"""Every row of UniTRec's study runs and does what defines it."""

import jax
import numpy as np
import pytest

from rankcore.nn import layers
from rankcore.run.workdir import Workdir
from rankjax import settings
from tests import helpers
from tests.helpers import ok, predict, weights
from unitrec_jax.config import VARIANTS as UNITREC_ROWS
from unitrec_jax.model.user_encoders import UserEncoder
from unitrec_jax.serve.predictor import Predictor


@pytest.fixture(scope="module")
def unitrec(unitrec_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unitrec-study")
    ok(*unitrec_flags, "--config.train.max_steps=2", "--mode=study", f"--workdir={folder}")
    return folder


def test_unitrec_ablations(unitrec):
    def model(row):
        return Predictor(settings.stored(Workdir(unitrec / row), {}), Workdir(unitrec / row)).model

    assert {row for row in UNITREC_ROWS if (unitrec / row / "report.html").exists()} == set(
        UNITREC_ROWS
    )
    assert [model(row).spec.local_layers for row in ("no_local", "full", "no_global")] == [0, 1, 2]
    full = weights(unitrec / "full", "phase1/last")
    lacks = {
        row: set(full) - set(weights(unitrec / row, "phase1/last"))
        for row in ("discriminative_only", "perplexity_only")
    }
    assert lacks == {
        "discriminative_only": {"temperature"},
        "perplexity_only": {"score_head/kernel"},
    }
    for row, same_start in [("no_local", True), ("no_bart_init", False)]:
        words = weights(unitrec / row, "phase1/last")["words/embedding"]
        assert np.allclose(words, full["words/embedding"], atol=0.01) == same_start


@pytest.mark.parametrize(
    "row", ["gru4rec", "sasrec", "bert4rec", "roberta_sim", "unbert", "untuned_embedding"]
)
def test_each_baseline_reads_history_its_own_way(unitrec, roberta_folder, row):
    history, candidates = ["red tent", "steel kettle", "dog leash"], ["tea", "camp stove"]
    lines = [{"history": h, "candidates": candidates} for h in (history, history[::-1], [])]
    forward, backward, empty = (answer["score"] for answer in predict(unitrec / row, lines))
    assert np.allclose(forward, backward, atol=1e-5, rtol=0) == (row == "untuned_embedding")
    assert np.isfinite(empty).all()
    predictor = Predictor(settings.stored(Workdir(unitrec / row), {}), Workdir(unitrec / row))
    past, offered = predictor.model.texts(predictor.parse(lines[0]))
    assert len(past) == {"roberta_sim": 1, "unbert": 0}.get(row, 3)
    assert np.max(offered[0].types) == (3 if row == "unbert" else 0)
    if row != "untuned_embedding":
        start, end = predictor.model.initial_params(), predictor.params
        moved = jax.tree.map(lambda a, b: float(np.abs(a - b).max()), start, end)
        assert all(max(jax.tree.leaves(part)) > 1e-4 for part in moved.values())


@pytest.mark.parametrize("kind", ["sasrec", "bert4rec"])
def test_only_bert4rec_looks_ahead(kind):
    encoder = UserEncoder(kind, layers.LayerSpec(8, 2, 8, 1e-5))
    turns, present = np.random.default_rng(0).normal(size=(2, 3, 8)), np.ones((2, 3), bool)
    turns[1, :2] = turns[0, :2]
    traced = jax.jit(
        lambda: encoder.init_with_output(jax.random.key(0), turns, present, mutable=True)
    )()
    (states,) = traced[1]["intermediates"]["states"]
    assert np.allclose(states[0, 0], states[1, 0], atol=1e-6, rtol=0) == (kind == "sasrec")


def test_seeds_subsets_and_a_failing_row(unitrec_flags, tmp_path):
    chosen = {
        "study.rows": "unbert,untuned_embedding",
        "study.seeds": "0,1",
        "model.baseline_backbone": "/no/such/model",
    }
    status, _, error = helpers.command(
        *unitrec_flags, *helpers.flags(chosen), "--mode=study", f"--workdir={tmp_path}"
    )
    assert status == 1 and "Failed rows: unbert, unbert-seed1" in error
    assert helpers.read_csv(tmp_path / "table.csv")[0]["seeds"] == "2"
    assert "Row unbert failed" in (tmp_path / "report.html").read_text("utf-8")
