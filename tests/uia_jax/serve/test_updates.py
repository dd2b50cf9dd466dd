"""Changing a served catalogue."""

import shutil

import pytest

import rankjax
from tests import helpers
from uia_jax.model.encoder import Encoder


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
