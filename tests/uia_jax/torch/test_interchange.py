"""Import, export and parity."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import rankjax
from rankcore import backbone, bert, layers, parity
from rankcore.errors import UserError
from rankjax import demo, settings
from tests import helpers
from tests.helpers import ok, refused
from uia_jax import parity as uia_parity
from unitrec_jax import parity as unitrec_parity
from unitrec_jax import weights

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
    own = backbone.fetch(str(exported / "item_tower"), bert.MODEL_TYPES)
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
    spec = bert.BertSpec.from_config(
        helpers.read_json(bert_folder / "config.json"), "cls", "float32"
    )
    params = bert.pretrained_params(spec, backbone.weights(str(tmp_path)), "old")
    np.testing.assert_array_equal(
        params["norm"]["scale"], state["embeddings.LayerNorm.weight"].float()
    )


def test_an_unsupported_architecture_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(UserError, match="architecture 'mpnet'"):
        backbone.fetch(str(tmp_path), bert.MODEL_TYPES)


def test_parity_holds_on_workdirs_and_on_a_backbone(uia_run, unitrec_run, bert_folder, tmp_path):
    (tmp_path / "texts.txt").write_text("Crème brûlée\n" + "long " * 500)
    own_texts = [
        "--config=uia_esci",
        f"--config.model.backbone={bert_folder}",
        f"--input={tmp_path}/texts.txt",
    ]
    for arguments in ([f"--workdir={uia_run}"], [f"--workdir={unitrec_run}"], own_texts):
        output = ok("--mode=parity", *arguments)
        assert "Parity holds" in output and "top-10 overlap" in output


def approximate_gelu(patch):
    patch.setitem(layers.ACTIVATIONS, "gelu", layers.ACTIVATIONS["gelu_new"])


def wrong_epsilon(patch):
    patch.setattr(layers.LayerSpec, "norm", lambda _, name: layers.nn.LayerNorm(1e-6, name=name))


def transposed_weight(patch):
    def planted(table):
        wrong = ("layer_1/attention/value/kernel", "decoder_0/attention/value/kernel")
        return lambda spec: [
            n._replace(transposed=False) if n.ours in wrong else n for n in table(spec)
        ]

    patch.setattr(bert, "name_table", planted(bert.name_table))
    patch.setattr(weights, "name_table", planted(weights.name_table))


def leaking_mask(patch):
    patch.setattr(
        layers, "segment_mask", lambda queries, keys: queries[:, :, None] >= keys[:, None, :]
    )


@pytest.mark.parametrize(
    ("plant", "uia_stage", "unitrec_stage"),
    [
        (approximate_gelu, "request layer 0", "encoder layer 0"),
        (wrong_epsilon, "request embeddings", "encoder embeddings"),
        (transposed_weight, "request layer 1", "decoder layer 0"),
        (leaking_mask, "request layer 0", "encoder layer 0"),
    ],
)
def test_a_planted_fault_is_caught_at_its_stage(
    bert_folder, bart_folder, monkeypatch, plant, uia_stage, unitrec_stage
):
    plant(monkeypatch)
    for module, name, folder, stage in [
        (uia_parity, "uia_esci", bert_folder, uia_stage),
        (unitrec_parity, "unitrec_news", bart_folder, unitrec_stage),
    ]:
        subject = module.subject(settings.load(name, {"model.backbone": folder}), None, TEXTS)
        assert next(check.stage for check in parity.checks(subject) if not check.passed) == stage


def test_a_wrong_optimiser_fails_the_command(uia_run, monkeypatch):
    monkeypatch.setattr(
        parity.optimizer, "learning_rate", lambda config, *_: config.learning_rate / 2
    )
    status, output, _ = helpers.command("--mode=parity", f"--workdir={uia_run}")
    assert status == 1 and "fails first at: their change" in output
