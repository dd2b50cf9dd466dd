"""The packed encoders and their dropout."""

import jax.numpy as jnp
import numpy as np
import pytest

from rankcore import engines
from rankcore.nn import dropout, encoders
from rankcore.runtime import devices
from rankcore.text import backbone, packing
from rankjax.cli import demo

TEXTS = ["", "Crème brûlée torch", "usb hub " * 20, *list(demo.texts().values())[:9]]


def assert_matches_transformers(name, pooling):
    import torch
    import transformers

    pretrained = backbone.fetch(name, encoders.FAMILIES)
    spec = encoders.spec_of(pretrained.config, pooling, "float32")
    tokenizer = pretrained.tokenizer
    params = devices.replicate(encoders.pretrained_params(spec, backbone.weights(name), name))
    texts = [
        packing.Text(np.array([tokenizer.start, *ids, tokenizer.end]))
        for ids in tokenizer(TEXTS, 62)
    ]
    packed = engines.start("jax", spec, params, 256).encode(texts)
    np.testing.assert_allclose(
        packed[:2],
        [engines.start("jax", spec, params).encode([t])[0] for t in texts[:2]],
        atol=1e-4,
    )

    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        TEXTS, padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state
    mask = inputs["attention_mask"][..., None]
    expected = states[:, 0] if pooling == "cls" else (states * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(packed, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "pooling"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "mean"),
        ("bert-base-uncased", "cls"),
        ("roberta-base", "cls"),
    ],
)
@pytest.mark.slow
def test_hub_models_match_transformers_packed_or_alone(name, pooling):
    assert_matches_transformers(name, pooling)


def test_dropout_has_its_rate_and_no_pattern():
    keys = dropout.combine(np.uint32(5), jnp.arange(2000))
    dropped = np.asarray(dropout.Dropout(0.1).apply({}, jnp.ones((2000, 384)), keys))
    assert (dropped == 0).mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.003)
    assert np.abs(np.corrcoef(dropped.T) - np.eye(384)).max() < 0.13  # Chance reaches about 0.11.
