"""The Python API, TFDS, buckets, and the commands and examples in the manual."""

import re
import shlex
import shutil
import sys

import fsspec.implementations.local
import jax
import numpy as np
import pytest

import rankjax
from rankcore import config as configs
from tests import fixtures, helpers
from tests.helpers import ROOT
from tests.test_uia_data import load as load_uia
from tests.test_unitrec_data import described, read
from uia_jax.encoder import Encoder


def test_updates_encode_only_what_changed_and_persist(uia_run, tmp_path, monkeypatch):
    workdir = shutil.copytree(uia_run, tmp_path / "run")
    ranker, stale, encoded, real = rankjax.load(workdir), rankjax.load(workdir), [], Encoder.items
    monkeypatch.setattr(
        Encoder, "items", lambda self, tokens: encoded.append(len(tokens)) or real(self, tokens)
    )
    same = {"item_id": "tea-1", "text": "Sencha green tea, loose leaf, 100 g"}
    ranker.update_items(
        [same, {"item_id": "tea-2", "text": "Rooibos"}, {"item_id": 7, "text": "Mug"}], ["tea-3"]
    )
    stale.update_items(remove=["tea-4"])
    assert encoded == [2, 0]

    hits = {hit["item_id"]: hit for hit in rankjax.load(workdir).search(["tea"], 999)[0]}
    assert not {"tea-3", "tea-4"} & set(hits) and hits["tea-2"]["text"] == "Rooibos"
    expected = ranker.encode(["Rooibos", "Mug", same["text"]]) @ ranker.encode(["tea"], "search")[0]
    assert [hits[item]["score"] for item in ("tea-2", "7", "tea-1")] == pytest.approx(
        expected, abs=1e-5
    )
    with pytest.raises(rankjax.UserError, match="no such item"):
        ranker.update_items(remove=["tea-3"])
    helpers.ok("--mode=evaluate", f"--workdir={workdir}")
    assert helpers.read_json(workdir / "metrics.json") == helpers.read_json(
        uia_run / "metrics.json"
    )


def test_a_warm_query_does_not_compile(uia_run, unitrec_run, caplog):
    uia, unitrec = rankjax.load(uia_run), rankjax.load(unitrec_run)
    uia.search(["tea"]), unitrec.rank(["tent"], ["mug"])
    with jax.log_compiles():
        uia.search(["a much longer query about coffee"], k=50), uia.similar(["tea-1"])
        unitrec.rank(["red tent", "kettle"], ["tea", "stove"])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_empty_batches_and_bare_strings(uia_run):
    ranker = rankjax.load(uia_run)
    assert ranker.search([]) == [] and ranker.encode([]).shape == (0, 16)
    with pytest.raises(rankjax.UserError, match="Pass a list"):
        ranker.search("tea")


def test_tfds_gives_the_examples_of_the_files(tmp_path):
    from rankjax import datasets

    datasets.prepare("esci", esci := fixtures.write_esci(tmp_path / "esci"))
    (_, ours), (_, theirs) = load_uia("tfds:esci"), load_uia(esci)
    assert (ours.items, ours.events.queries, ours.dropped) == (
        theirs.items,
        theirs.events.queries,
        theirs.dropped,
    )
    for column in ("task", "request", "item", "split"):
        np.testing.assert_array_equal(getattr(ours.events, column), getattr(theirs.events, column))

    datasets.prepare("mind", mind := fixtures.write_mind(tmp_path / "mind"))
    (_, ours), (_, theirs) = read("news", "tfds:mind"), read("news", mind)
    for split in ("train", "valid", "test", "unlabelled"):
        assert described(ours, split) == described(theirs, split)
    assert "No prepared TFDS" in helpers.refused(
        "--config=uia_custom", "--config.data.path=tfds:absent", f"--workdir={tmp_path}/w"
    )


def test_any_prepared_tfds_data_set_with_mapped_columns():
    from rankcore.tfds import tfds

    class Clicks(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "sku": np.int64,
                "text": np.str_,
                "q": np.str_,
                "task": tfds.features.ClassLabel(names=["search"]),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {
                "train": self._generate_examples(range(5)),
                "test": self._generate_examples(range(3, 6)),
            }

        def _generate_examples(self, numbers):
            return ((n, {"sku": n, "text": f"é {n}", "q": f"q{n}", "task": 0}) for n in numbers)

    Clicks(file_format="array_record").download_and_prepare()
    mapped = {
        "data.format": "own",
        "data.split": "auto",
        "data.columns.item_id": "sku",
        "data.columns.request": "q",
    }
    _, dataset = load_uia("tfds:clicks", **mapped)
    assert sorted(dataset.items.texts.to_pylist()) == [f"é {n}" for n in range(6)]
    assert np.bincount(dataset.events.split).tolist() == [5, 0, 3]


def test_a_workdir_in_a_bucket(uia_flags, tmp_path, monkeypatch):
    """A folder stands in for the bucket. Orbax, with its own storage client, is not reached."""
    from etils.epath import backend, gpath

    class Bucket(fsspec.implementations.local.LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs://", f"{tmp_path}/")

    monkeypatch.setitem(sys.modules, "gcsfs", None)  # The real client cannot even be imported.
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: Bucket())
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    helpers.ok(*uia_flags, "--config.train.max_steps=0", "--workdir=gs://bucket/run")
    assert rankjax.load("gs://bucket/run").search(["tea"]) == rankjax.load(
        tmp_path / "bucket/run"
    ).search(["tea"])


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )


def test_the_manuals_commands_and_examples_run(
    bert_folder, bart_folder, shop, tmp_path, monkeypatch
):
    """As written, but with tiny backbones and few steps."""

    def shrunk(config, changes, real=configs.override):
        if (
            type(config).__name__ in ("UiaConfig", "UnitrecConfig")
            and "/" in config.model.backbone[1:]
            and config.model.backbone[0] != "/"
        ):
            changes = {
                "model.backbone": bert_folder if config.family == "uia" else bart_folder,
                "train.max_steps": 2,
                **changes,
            }
        return real(config, changes)

    monkeypatch.setattr(configs, "override", shrunk)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shop, "my_shop")
    (tmp_path / "requests.jsonl").write_text(blocks("own-data.md", "json")[0])
    commands = [
        line
        for block in blocks("own-data.md", "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    outputs = [helpers.ok(*shlex.split(line, comments=True)[1:]) for line in commands]
    assert sum('"results"' in output for output in outputs) >= 2
    scope = {}
    for example in blocks("python-api.md", "python"):
        exec(example, scope)
    assert np.isfinite(scope["loss"])
