"""UniTRec to and from PyTorch."""

import json

import numpy as np
import pytest
import torch

from rankjax.cli import demo
from tests import helpers
from tests.helpers import ok

pytestmark = pytest.mark.slow

TEXTS = list(demo.texts().values())[:20]


@pytest.mark.parametrize(
    ("tensor", "flag", "head"),
    [("fc.weight", "dis_loss", "discriminative"), ("temperature", "ppl_loss", "perplexity")],
)
def test_unitrec_with_one_head_and_a_module_prefix(
    unitrec_run, bart_folder, tmp_path, tensor, flag, head
):
    ok("--mode=export", f"--workdir={unitrec_run}", f"--output={tmp_path}")
    state = torch.load(tmp_path / "pytorch_model.bin", weights_only=True)
    torch.save(
        {f"module.{name}": t for name, t in state.items() if name != tensor},
        tmp_path / "pytorch_model.bin",
    )
    (tmp_path / "args.json").write_text(
        json.dumps(helpers.read_json(tmp_path / "args.json") | {flag: False})
    )
    ok(
        "--mode=import",
        f"--input={tmp_path}",
        f"--workdir={tmp_path}/run",
        f"--config.model.backbone={bart_folder}",
    )
    line = {"history": TEXTS[:2], "candidates": TEXTS[2:5]}
    (both,) = helpers.predict(unitrec_run, [line])
    (one,) = helpers.predict(tmp_path / "run", [line])
    kept = "perplexity" if head == "discriminative" else "discriminative"
    assert one[head] is None and one["score"] == one[kept] == pytest.approx(both[kept], abs=1e-6)


def test_an_export_keeps_the_weighted_score(unitrec_run, bart_folder, tmp_path):
    ok("--mode=export", f"--workdir={unitrec_run}", f"--output={tmp_path}")
    backbone = f"--config.model.backbone={bart_folder}"
    ok("--mode=import", f"--input={tmp_path}", f"--workdir={tmp_path}/run", backbone)
    line = {"history": TEXTS[:2], "candidates": [*TEXTS[2:5], " ".join(TEXTS)]}
    (before,), (after,) = (helpers.predict(run, [line]) for run in (unitrec_run, tmp_path / "run"))
    assert after["score"] == pytest.approx(before["score"], abs=1e-5)
    weights = helpers.read_json(unitrec_run / "serving.json")["fusion"]
    two = sum(weights[head] * np.array(before[head]) for head in ("discriminative", "perplexity"))
    nearness = (before["score"] - two) / weights["similarity"]
    assert np.abs(nearness).max() <= 5 and np.ptp(nearness) > 0.1
