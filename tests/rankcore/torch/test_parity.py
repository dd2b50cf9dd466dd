"""Parity holds, and catches planted faults."""

import pytest

from rankcore.nn import layers
from rankcore.nn.encoders import bert
from rankcore.torch import parity
from rankjax import settings
from rankjax.cli import demo
from tests import helpers
from tests.helpers import ok
from uia_jax.torch import parity as uia_parity
from unitrec_jax.model import weights
from unitrec_jax.torch import parity as unitrec_parity

pytestmark = pytest.mark.slow

TEXTS = list(demo.texts().values())[:20]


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

    patch.setattr(bert.BertSpec, "name_table", planted(bert.BertSpec.name_table))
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
