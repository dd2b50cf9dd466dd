"""Mistakes are answered before any long work, and stored formats stay readable."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from rankcore import config as configs
from rankcore.workdir import FORMAT_VERSION
from rankjax import settings
from tests import helpers
from tests.helpers import ROOT, refused

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config.train.batchsize=4", "Did you mean 'train.batch_size'"),
        ("--config=uia_esci:no_lable", "Did you mean 'no_label'"),
        ("--config=configs/uia_custon.py", "Did you mean 'uia_custom'"),
        ("--wordir=x", "Did you mean '--workdir'"),
        ("--mode=predcit", "Did you mean 'predict'"),
        ("--input=x", "--mode=predict"),
        ("--config.train.batch_size=big", "whole number"),
        ("--config.train.batch_size=0", "at least 1"),
        ("--config.train.learning_rate=nan", "at least 0"),
        ("--config.precision=float16", "bfloat16"),
        ("--config.train.batch_size=9999", "only"),
        ("--config.data.path=/nowhere", "not a folder"),
        ("--config.data.columns.user_id=shopper", "no column 'shopper'"),
        ("--config.model.backbone=/no/such/model", "model.backbone"),
        ("--workdir=/dev/null/run", "Cannot write"),
        ("--process_id=0", "go together"),
    ],
)
def test_a_mistake_is_named_and_binds_nothing(uia_flags, tmp_path, argument, message):
    assert message in refused(*uia_flags, f"--workdir={tmp_path}", argument)
    assert not (tmp_path / "config.json").exists()


@pytest.mark.parametrize(
    ("split", "message"), [("train", "no test data"), ("test", "no training data")]
)
@pytest.mark.parametrize("model", ["uia", "unitrec"])
def test_an_empty_split_is_refused(request, model, shop, tmp_path, split, message):
    shutil.copy(shop / "items.csv", tmp_path)
    helpers.write_csv(
        tmp_path / "events.csv",
        [e | {"split": split} for e in helpers.read_csv(shop / "events.csv")],
    )
    flags = request.getfixturevalue(f"{model}_flags")
    assert message in refused(*flags, f"--config.data.path={tmp_path}", f"--workdir={tmp_path}/run")


def test_help_fits_a_screen_without_importing_jax():
    status, output = helpers.finish(helpers.start("--help", before="sys.modules['jax'] = None"))
    assert status == 0 and len(output.splitlines()) <= 24
    assert all(path.stem in output for path in settings.SHIPPED.glob("*.py"))


def test_every_key_is_documented():
    manual = (ROOT / "docs/configuration.md").read_text("utf-8")
    keys = {
        key
        for path in settings.SHIPPED.glob("*.py")
        for key in configs.flatten(settings.load(path.stem, {}))
    }
    assert [
        key for key in keys if f"`{key}`" not in manual and not key.startswith("data.columns.")
    ] == []


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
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
    (workdir / "index/0/vectors.npy").write_bytes(
        (uia_run / "index/0/vectors.npy").read_bytes()[:500]
    )
    assert "vectors.npy is missing or damaged" in refused("--mode=evaluate", f"--workdir={workdir}")


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("rankcore", "rankjax|uia_jax|unitrec_jax"),
        ("uia_jax", "rankjax|unitrec_jax"),
        ("unitrec_jax", "rankjax|uia_jax"),
    ],
)
def test_imports_point_down(package, forbidden):
    pattern = re.compile(rf"^\s*(from|import) ({forbidden})\b", re.MULTILINE)
    assert [
        path for path in (ROOT / package).rglob("*.py") if pattern.search(path.read_text("utf-8"))
    ] == []


def test_the_wheel_holds_the_configs_inside_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    top = {name.split("/")[0] for name in names if "dist-info" not in name}
    assert top == {"rankjax", "rankcore", "uia_jax", "unitrec_jax"}
    assert {
        "rankjax/configs/uia_demo.py",
        "rankcore/demo_shop/items.csv",
        "rankcore/report/page.html",
    } <= set(names)
