"""Stored workdirs stay readable."""

import json
import shutil
import zipfile

import pytest

from tests import helpers
from tests.helpers import ROOT, refused

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("model", ["uia", "unitrec"])
def test_workdirs_of_every_released_format_open_whole(model, version, tmp_path):
    zipfile.ZipFile(STORED / f"{model}-v{version}.zip").extractall(tmp_path)
    for line in helpers.read_lines(tmp_path / "expected.jsonl"):
        (answer,) = helpers.predict(tmp_path, [line])
        assert helpers.scores_of(answer) == pytest.approx(line["expected"], abs=1e-4)
    before = helpers.read_json(tmp_path / "metrics.json")["test"]
    assert "Results on test" in helpers.ok("--mode=evaluate", f"--workdir={tmp_path}")
    for task, values in helpers.read_json(tmp_path / "metrics.json")["test"].items():
        assert values == pytest.approx(before[task], abs=1e-6)


def test_a_newer_format_asks_for_an_upgrade(uia_run, tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(helpers.read_json(uia_run / "config.json") | {"format_version": 99})
    )
    assert "Upgrade" in refused("--mode=evaluate", f"--workdir={tmp_path}")


def test_a_damaged_stored_file_is_named(uia_run, tmp_path):
    workdir = shutil.copytree(uia_run, tmp_path / "run")
    (workdir / "index/0/signals.towers.vectors.npy").write_bytes(
        (uia_run / "index/0/signals.towers.vectors.npy").read_bytes()[:500]
    )
    assert "vectors.npy is missing or damaged" in refused("--mode=evaluate", f"--workdir={workdir}")
