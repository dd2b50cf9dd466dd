"""Stored workdirs stay readable."""

import json
import shutil
import zipfile

import pytest

import rankjax
from rankcore import config as configs
from rankcore.run import migrations, old_signals
from rankcore.run.workdir import Workdir
from rankjax import settings
from rankjax.families import FAMILIES
from tests import helpers
from tests.helpers import ROOT, refused

STORED = ROOT / "tests/stored"
RELEASED = [
    *(f"{model}-v1" for model in ("uia", "unitrec")),
    *(f"{model}-v2" for model in ("uia", "unitrec", "shop", "next-item")),
    *(f"{model}-v3" for model in ("uia", "unitrec", "shop", "next-item", "joint")),
]


@pytest.mark.parametrize("archive", RELEASED)
def test_workdirs_of_every_released_format_open_whole(archive, tmp_path):
    zipfile.ZipFile(STORED / f"{archive}.zip").extractall(tmp_path)
    for line in helpers.read_lines(tmp_path / "expected.jsonl"):
        (answer,) = helpers.predict(tmp_path, [helpers.asked(line)])
        assert helpers.scores_of(answer) == pytest.approx(line["expected"], abs=1e-4)
        if stored := line.get("signals"):
            found = helpers.scores_by_signal(tmp_path, helpers.asked(line))
            for name, scores in stored.items():
                assert found[old_signals.NAMES.get(name, name)] == pytest.approx(
                    scores, abs=1e-4
                ), name
    before = helpers.read_json(tmp_path / "metrics.json")["test"]
    output = helpers.ok("--mode=evaluate", f"--workdir={tmp_path}")
    assert "Results on test" in output and "No joint model" not in output
    after = helpers.read_json(tmp_path / "metrics.json")["test"]
    for task, values in before.items():
        assert after[task] == pytest.approx(values, abs=1e-6)


def test_a_newer_format_asks_for_an_upgrade(uia_run, tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(helpers.read_json(uia_run / "config.json") | {"format_version": 99})
    )
    assert "Upgrade" in refused("--mode=evaluate", f"--workdir={tmp_path}")


@pytest.mark.parametrize("archive", RELEASED)
def test_every_key_that_a_released_workdir_lacks_has_an_old_value(archive, tmp_path):
    zipfile.ZipFile(STORED / f"{archive}.zip").extract("config.json", tmp_path)
    record = Workdir(tmp_path).record
    known = {*configs.dotted(record["config"]), *migrations.OLD_VALUES[record["model"]]}
    lacking = configs.experiment(FAMILIES[record["model"]].config()).keys() - known
    assert not lacking, "Add a line for each to the tables in rankcore/run/migrations.py."


@pytest.mark.parametrize("model", ["uia", "unitrec"])
def test_a_changed_default_is_refused_and_the_workdir_alone_resumes(model, shop, tmp_path):
    zipfile.ZipFile(STORED / f"{model}-v1.zip").extractall(tmp_path)
    flags = f"--workdir={tmp_path}", f"--config.data.path={shop}"
    assert f"--workdir={tmp_path} without --config" in refused(f"--config={model}_custom", *flags)
    output = helpers.ok(*flags)
    assert "Results on test" in output and "steps of" not in output
    assert "learning_rate was" in refused(*flags, "--config.train.learning_rate=1")
    assert settings.stored(Workdir(tmp_path), {}).engine == "jax"
    with pytest.raises(rankjax.UserError, match="the config None"):
        rankjax.train(f"{model}_custom", tmp_path, overrides={"data.path": shop})
    (tmp_path / "results.json").unlink()
    rankjax.train(None, tmp_path, overrides={"data.path": shop})
    assert (tmp_path / "results.json").exists()


def test_an_old_shop_that_is_retrained_with_the_joint_model_gets_a_sound_one(tmp_path):
    zipfile.ZipFile(STORED / "shop-v2.zip").extract("config.json", tmp_path)
    old = settings.resumed(Workdir(tmp_path), {"joint.tasks": "recommend"})
    assert (old.joint.width, old.joint.turns, old.joint.negatives) == (160, 32, 512)
    assert (old.train.batch_size, old.train.learning_rate) == (1024, 4e-3)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:500], lambda data: data[:-64] + bytes(64)], ids=["cut", "zeroed"]
)
@pytest.mark.parametrize(
    "name", ["index/0/signals.text_similarity.vectors.npy", "prepared/tokens.values.npy"]
)
def test_the_same_command_rebuilds_what_is_damaged(uia_run, uia_flags, tmp_path, name, damage):
    workdir = shutil.copytree(uia_run, tmp_path / "run")
    (workdir / name).write_bytes(damage((uia_run / name).read_bytes()))
    assert f"{name} is missing or damaged" in refused("--mode=evaluate", f"--workdir={workdir}")
    assert "steps of" not in helpers.ok(*uia_flags, f"--workdir={workdir}")
    assert (workdir / name).read_bytes() == (uia_run / name).read_bytes()


@pytest.mark.parametrize(("model", "task"), [("uia", "search"), ("unitrec", "recommend")])
def test_the_same_command_rewrites_a_truncated_trec_file(request, model, task, tmp_path):
    workdir = shutil.copytree(request.getfixturevalue(f"{model}_run"), tmp_path / "run")
    whole = (path := workdir / f"rankings/test.{task}.run").read_bytes()
    assert "Evaluating again" not in helpers.ok(f"--workdir={workdir}")
    path.write_bytes(whole[: whole.rindex(b"\n", 0, -1) + 1])
    assert f"{path.name} is missing or damaged" in helpers.ok(f"--workdir={workdir}")
    assert path.read_bytes() == whole


def test_unitrec_neither_trains_nor_ranks_without_its_similarity_encoder(
    unitrec_flags, unitrec_run, tmp_path
):
    absent = f"--config.model.embedding_backbone={tmp_path}/no/such/model"
    assert "model.similarity=false" in refused(*unitrec_flags, absent, f"--workdir={tmp_path}")
    assert not (tmp_path / "config.json").exists()
    copy = shutil.copytree(unitrec_run, tmp_path / "run")
    shutil.rmtree(copy / "similarity")
    with pytest.raises(rankjax.UserError, match=r"similarity.* is missing or damaged"):
        rankjax.load(copy)
