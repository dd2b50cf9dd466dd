"""Pretrained models as they are published."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

from rankcore.errors import UserError
from rankcore.nn import encoders
from rankcore.text import backbone
from tests import helpers


@pytest.mark.parametrize("layout", ["bin", "shards"])
def test_old_half_precision_and_sharded_backbones_load(bert_folder, tmp_path, layout):
    state = {
        n: t.bfloat16()
        for n, t in safetensors.torch.load_file(bert_folder / "model.safetensors").items()
    }
    old = {
        "bert." + n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
        for n, t in state.items()
    }
    if layout == "bin":
        torch.save(old, tmp_path / "pytorch_model.bin")
    else:
        shards = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(old)}
        for shard in set(shards.values()):
            safetensors.torch.save_file(
                {n: t for n, t in old.items() if shards[n] == shard}, tmp_path / shard
            )
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    spec = encoders.spec_of(helpers.read_json(bert_folder / "config.json"), "cls", "float32")
    params = encoders.pretrained_params(spec, backbone.weights(str(tmp_path)), "old")
    np.testing.assert_array_equal(
        params["norm"]["scale"], state["embeddings.LayerNorm.weight"].float()
    )


def test_an_unsupported_architecture_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(UserError, match="architecture 'gpt2'"):
        backbone.fetch(str(tmp_path), encoders.FAMILIES)
