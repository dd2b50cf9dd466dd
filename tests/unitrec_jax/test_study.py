"""Every row of UniTRec's study runs and does what defines it."""

import jax
import numpy as np
import pytest

from rankcore.run.workdir import Workdir
from rankjax import settings
from tests import helpers
from tests.helpers import ok, weights
from unitrec_jax.config import VARIANTS
from unitrec_jax.model import recommender

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(unitrec_flags, tmp_path_factory):
    """Untuned, since compiling every row's training step is what takes time. `test_learning`
    trains each architecture."""
    folder = tmp_path_factory.mktemp("unitrec-study")
    small = {"train.max_steps": 0, "evaluation.max_queries": 2, "engine": "jax"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax, "clear_caches", lambda: None)  # It would slow every later test.
        ok(*unitrec_flags, *helpers.flags(small), "--mode=study", f"--workdir={folder}")
    return folder


def test_every_row_is_reported(study):
    assert {row for row in VARIANTS if (study / row / "report.html").exists()} == set(VARIANTS)
    labels = {row["label"] for row in helpers.read_csv(study / "table.csv")}
    assert labels >= {variant.label for variant in VARIANTS.values()}


def test_unitrec_ablations(study):
    def model(row):
        workdir = Workdir(study / row)
        return recommender.build(settings.stored(workdir, {}), workdir.backbone)

    assert [model(row).spec.local_layers for row in ("no_local", "full", "no_global")] == [0, 1, 2]
    full = weights(study / "full", "untuned")
    lacks = {
        row: set(full) - set(weights(study / row, "untuned"))
        for row in ("discriminative_only", "perplexity_only")
    }
    assert lacks == {
        "discriminative_only": {"temperature"},
        "perplexity_only": {"score_head/kernel"},
    }
    for row, same_start in [("no_local", True), ("no_bart_init", False)]:
        words = weights(study / row, "untuned")["words/embedding"]
        assert np.array_equal(words, full["words/embedding"]) == same_start
        assert ("words" in model(row).frozen) == same_start


def test_residual_baselines_start_as_the_untuned_embedding(unitrec_flags, bert_folder, tmp_path):
    same = {
        "model.baseline_backbone": bert_folder,
        "study.rows": "gru4rec,untuned_embedding",
        "train.max_steps": 0,
    }
    ok(*unitrec_flags, *helpers.flags(same), "--mode=study", f"--workdir={tmp_path}")
    gru, cosine = (
        (tmp_path / row / "rankings/test.recommend.run").read_text().split()
        for row in ("gru4rec", "untuned_embedding")
    )
    assert gru[2::6] == cosine[2::6] and len(set(gru[4::6])) > 6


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
