"""Every row of both studies runs and does what defines it; the report says what it should."""

import jax
import numpy as np
import pytest
import scipy.stats

from rankcore import layers, results
from rankcore.report import comparison, formats, statistics
from rankcore.workdir import Workdir
from rankjax import settings
from tests import helpers
from tests.helpers import ok, predict, read_json, weights
from uia_jax.config import VARIANTS as UIA_ROWS
from unitrec_jax.config import VARIANTS as UNITREC_ROWS
from unitrec_jax.predictor import Predictor
from unitrec_jax.user_encoders import UserEncoder


@pytest.fixture(scope="module")
def uia(uia_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uia-study")
    short = "--config.train.max_steps=2", "--config.train.validate_every=9"
    return folder, ok(*uia_flags, *short, "--mode=study", f"--workdir={folder}")


@pytest.fixture(scope="module")
def unitrec(unitrec_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unitrec-study")
    ok(*unitrec_flags, "--config.train.max_steps=2", "--mode=study", f"--workdir={folder}")
    return folder


def test_uia_rows_share_their_first_phase(uia):
    folder, output = uia
    trained = [part.split()[0] for part in output.split("== ")[1:] if "Phase 1: " in part]
    assert {"full", "no_label", "dpr_search"} <= set(trained)
    assert not {"phase1_only", "no_label_phase1", "half_qbe_phase1", "ance_search"} & set(trained)
    assert helpers.losses(folder / "phase1_only") == helpers.losses(folder / "full")[:2]
    assert output.count("Pairs before capping") == len(UIA_ROWS)


@pytest.mark.parametrize("row", UIA_ROWS)
def test_each_uia_row_does_what_defines_it(uia, row):
    workdir = uia[0] / row
    phases = {line[0] for line in helpers.losses(workdir)} if row != "untuned" else set()
    two = row in ("full", "no_label", "half_qbe", "request_split") or row.startswith("ance")
    assert phases == ({1, 2} if two else set() if row == "untuned" else {1})
    assert (workdir / "log.jsonl").exists() == (row != "untuned")

    tasks = list(read_json(workdir / "metrics.json")["test"])
    assert tasks == (
        [row.split("_")[1]]
        if row.startswith(("isolated", "dpr", "ance"))
        else ["search", "similar", "complement"]
    )
    one, other = predict(
        workdir, [{"task": task, "request": "tent-1"} for task in ("similar", "complement")]
    )
    assert (one == other) == row.startswith(("no_label", "dpr", "ance", "untuned"))
    leak = read_json(workdir / "results.json")["sections"][-1]["audit"]
    assert (
        (leak["source"]["share"] > 0) == (leak["request"]["share"] == 0) == (row == "request_split")
    )
    if row.startswith("half_qbe"):
        assert helpers.losses(workdir)[0] != helpers.losses(uia[0] / "full")[0]


def test_rows_with_another_test_set_are_not_paired(uia):
    table = {
        (r["label"], r["task"], r["metric"]): r for r in helpers.read_csv(uia[0] / "table.csv")
    }
    assert table["Early Split", "search", "ndcg@10"]["p_value"] == ""
    for label in ("Phase1Only", "IsolatedTasks", "DPR", "BM25"):
        assert 0 <= float(table[label, "complement", "ndcg@10"]["p_value"]) <= 1
    page = (uia[0] / "report.html").read_text("utf-8")
    assert (
        page.count("data:image/svg") == 2
        and "http" not in page.replace("http-equiv", "").split("base64")[0]
    )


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


def test_statistics_against_scipy():
    values = np.random.default_rng(0).normal(0.1, 1, 400)
    assert statistics.paired_p(values) == pytest.approx(scipy.stats.ttest_1samp(values, 0).pvalue)
    expected = scipy.stats.bootstrap(
        [values], np.mean, method="percentile", rng=0
    ).confidence_interval
    assert statistics.interval(values) == pytest.approx(tuple(expected), abs=0.01)
    assert statistics.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_audit_scores_each_side_alone():
    ranks = [np.array([1.0, np.inf]), np.array([2.0])]
    found = results.audit(
        {"pair": np.array([True, False, False])}, ranks, {"mrr": lambda r: 1 / r.min()}
    )
    assert found == {
        "pair": {"share": pytest.approx(1 / 3), "seen": {"mrr": 1}, "unseen": {"mrr": 0.25}}
    }


def test_text_stays_text_in_every_format():
    cells = [
        comparison.Cell(
            "=SUM(A1)|<b>_&%\\x", "search", "mrr@10", 1, 1, 0.5, 0.4, 0.6, None, difference=-0.1
        )
    ]
    assert "\n'=SUM(A1)" in formats.as_csv(cells) and ",-0.1," in formats.as_csv(cells)
    assert r"=SUM(A1)\|\<b\>\_\&%\\x" in formats.markdown(cells)
    assert r"\textbar{}\textless{}b\textgreater{}\_\&\%\textbackslash{}x" in formats.latex(cells)
