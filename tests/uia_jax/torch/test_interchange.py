"""UIA to and from PyTorch."""

import os
import pickle
import shutil

import numpy as np
import pytest
import torch

import rankjax
from rankcore.nn import encoders
from rankcore.text import backbone
from rankjax.cli import demo
from tests import helpers
from tests.helpers import ok, refused

TEXTS = list(demo.texts().values())[:20]


@pytest.fixture(scope="module")
def exported(uia_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    ok("--mode=export", f"--workdir={uia_run}", f"--output={folder}")
    return folder


def importing(folder, bert_folder, shop, workdir):
    flags = helpers.flags({"model.backbone": bert_folder, "data.path": shop})
    return "--mode=import", f"--input={folder}", f"--workdir={workdir}", *flags


def test_exported_towers_give_our_vectors_in_sentence_transformers(exported, uia_run):
    from sentence_transformers import SentenceTransformer

    items = SentenceTransformer(str(exported / "item_tower"), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(items, np.load(exported / "item_vectors.npy")[:20], atol=1e-5)
    assert helpers.read_json(exported / "item_ids.json") == list(demo.texts())
    requests = SentenceTransformer(str(exported / "request_tower"), device="cpu").encode(
        [(t, "is_similar_to") for t in TEXTS]
    )
    np.testing.assert_allclose(requests, rankjax.load(uia_run).encode(TEXTS, "similar"), atol=1e-5)
    own = backbone.fetch(str(exported / "item_tower"), encoders.FAMILIES)
    assert (own.pooling, own.normalizes) == ("mean", True)


def test_a_trained_shared_tower_round_trips_and_evaluates(
    exported, uia_run, bert_folder, shop, tmp_path
):
    ok(*importing(exported, bert_folder, shop, tmp_path), "--config=uia_custom")
    ok("--mode=evaluate", f"--workdir={tmp_path}")
    assert helpers.read_json(tmp_path / "metrics.json") == helpers.read_json(
        uia_run / "metrics.json"
    )
    assert "already holds" in refused(*importing(exported, bert_folder, shop, tmp_path))


def test_all_wrong_tensors_are_reported_together(exported, bert_folder, shop, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "in")
    state = torch.load(folder / "model.pt", weights_only=True)
    state["bert.extra"] = state["bert.embeddings.LayerNorm.bias"] = torch.zeros(3)
    del state["bert.embeddings.LayerNorm.weight"], state["query_bert.embeddings.LayerNorm.weight"]
    torch.save(state, folder / "model.pt")
    message = refused(*importing(folder, bert_folder, shop, tmp_path / "run"))
    for part in (
        "missing: bert.embeddings.LayerNorm.weight",
        "unused: bert.extra",
        "bias is (3,), not (16,)",
    ):
        assert part in message


@pytest.mark.parametrize("name", ["model.pt", "model_args.pt"])
@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value, 2))]
)
def test_a_hostile_pickle_is_refused_without_running(
    exported, bert_folder, shop, tmp_path, name, save
):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = shutil.copytree(exported, tmp_path / "in")
    save(Hostile(), folder / name)
    assert "Refused" in refused(*importing(folder, bert_folder, shop, tmp_path / "run"))
    assert not (tmp_path / "ran").exists()
