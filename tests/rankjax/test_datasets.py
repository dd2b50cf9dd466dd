"""TensorFlow Datasets as a source."""

import importlib
import importlib.util
import sys

import numpy as np
import pytest

from rankcore.errors import UserError
from tests import fixtures, helpers
from tests.uia_jax.data.test_dataset import load as load_uia
from tests.unitrec_jax.data.test_readers import described, read

pytestmark = pytest.mark.slow

needs_tfds = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["tensorflow_datasets", "array_record"])),
    reason="TensorFlow Datasets reads ArrayRecord only on Linux",
)


@pytest.mark.parametrize("package", ["tensorflow_datasets", "array_record"])
def test_without_tfds_a_message_names_the_way_out(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "rankcore.data.tfds", raising=False)
    with pytest.raises(UserError, match=f"{package}.*data.path"):
        importlib.import_module("rankcore.data.tfds")


@needs_tfds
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


@needs_tfds
def test_any_prepared_tfds_data_set_with_mapped_columns():
    from rankcore.data.tfds import tfds

    class Clicks(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "sku": np.int64,
                "text": np.str_,
                "q": np.str_,
                "task": tfds.features.ClassLabel(names=["search"]),
                "user_id": tfds.features.ClassLabel(names=["ann", "bo"]),
                "photo": np.bytes_,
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
            rest = {"task": 0, "user_id": -1, "photo": b"\xff"}
            return ((n, {"sku": n, "text": f"é {n}", "q": f"q{n}", **rest}) for n in numbers)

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
    assert set(dataset.events.user) == {-1}
