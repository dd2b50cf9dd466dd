"""Every encoder family against transformers and sentence-transformers."""

import itertools
import shutil

import numpy as np
import pytest

from benchmarks import agreement
from rankcore.engines import onnx
from rankcore.errors import UserError
from rankcore.io import files
from rankcore.nn import encoders
from rankcore.torch import parity
from rankjax import settings
from tests import helpers, tiny
from tests.conftest import SCRATCH
from uia_jax.torch import parity as uia_parity
from uia_jax.torch import tower_folders


def folder_of(family):
    name = family.replace("-", "_")
    return helpers.once(SCRATCH / name, getattr(tiny, name))


@pytest.mark.slow
@pytest.mark.parametrize("family", encoders.FAMILIES)
def test_both_engines_and_an_export_give_sentence_transformers_vectors(family):
    errors = agreement.errors(str(folder_of(family)))
    assert max(errors.values()) < 1e-5, errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "pooling"),
    [("xlm-roberta", "mean"), ("distilbert", "mean"), ("mpnet", "cls"), ("modernbert", "cls")],
)
def test_labelled_tokens_states_and_gradients_match_pytorch(family, pooling):
    changes = {"model.backbone": str(folder_of(family)), "model.pooling": pooling}
    config = settings.load("uia_custom", changes)
    checks = parity.checks(uia_parity.subject(config, None, agreement.TEXTS))
    passed = itertools.takewhile(lambda check: check.passed, checks)
    assert any(check.stage == "gradients" for check in passed)


@pytest.mark.parametrize(
    ("family", "pooling"), [("roberta", "mean"), ("mpnet", "cls"), ("modernbert", "cls")]
)
def test_an_exported_graph_takes_padded_batches_and_int8_stays_close(family, pooling, tmp_path):
    import onnx as onnx_format
    import onnxruntime
    import transformers

    name = str(folder_of(family))
    encoder = agreement.untuned(name, "onnx", pooling=pooling, max_item_tokens=64)
    tower_folders.write_graph(tower_folders.item_tower(encoder), files.Path(tmp_path / "t.onnx"))
    onnx_format.checker.check_model(tmp_path / "t.onnx", full_check=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, split_special_tokens=True)
    inputs = tokenizer(agreement.TEXTS, padding=True, truncation=True, max_length=64)
    inputs = {"token_type_ids": np.zeros_like(inputs["input_ids"]), **inputs}
    (vectors,) = onnxruntime.InferenceSession(tmp_path / "t.onnx").run([onnx.VECTORS], inputs)
    np.testing.assert_allclose(vectors, encoder.item_texts(agreement.TEXTS), atol=1e-5)
    rounded = agreement.untuned(name, "onnx_int8", pooling=pooling, max_item_tokens=64)
    assert (rounded.item_texts(agreement.TEXTS) * vectors).sum(1).min() > 0.99


@pytest.mark.parametrize(
    ("family", "change", "named"),
    [
        ("bert", {"position_embedding_type": "relative_key"}, "position encoding 'relative_key'"),
        ("modernbert", {"mlp_bias": True}, "option mlp_bias"),
        ("modernbert", {"hidden_activation": "mish"}, "activation 'mish'"),
        ("distilbert", {"activation": "mish"}, "activation 'mish'"),
    ],
)
def test_a_variant_that_is_not_implemented_is_named(family, change, named, tmp_path):
    config = files.Path(shutil.copytree(folder_of(family), tmp_path / "model")) / "config.json"
    files.write_json(config, files.read_json(config) | change)
    with pytest.raises(UserError, match=named):
        agreement.untuned(str(config.parent), "jax")
