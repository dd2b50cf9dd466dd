"""The baselines as the paper configs have them: fine-tuned from the first token's state."""

import jax
import numpy as np
import pytest

from rankcore.nn import layers
from rankcore.runtime import devices
from rankcore.text import backbone
from rankjax import settings
from unitrec_jax.model import recommender
from unitrec_jax.model.baselines import BASELINES, bert4rec, sasrec
from unitrec_jax.serve import predictor

HISTORY, CANDIDATES = ["red tent", "steel kettle", "dog leash"], ["tea", "camp stove"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", BASELINES)
def test_each_baseline_reads_history_its_own_way(roberta_folder, kind):
    backbones = {f"model.{which}_backbone": roberta_folder for which in ("baseline", "embedding")}
    config = settings.load(
        "unitrec_news", {"model.architecture": kind, "train.batch_size": 2, **backbones}
    )
    pretrained = backbone.fetch(str(roberta_folder), ["roberta"])
    model = recommender.build(config, pretrained)
    queries = [
        predictor.parse({"history": h, "candidates": CANDIDATES}, config, pretrained.tokenizer)
        for h in (HISTORY, HISTORY[::-1], ["tea", *HISTORY[1:]], [])
    ]
    params = devices.replicate(model.initial_params())
    forward, backward, other, empty = (s.discriminative for s in model.score(params, queries))
    assert np.allclose(forward, backward, atol=1e-5, rtol=0) == (kind == "embedding")
    assert np.abs(forward - other).max() > 1e-5 and np.isfinite(empty).all()

    texts, turns, (offered,) = model.index(queries[:1])
    assert (turns >= 0).sum() == {"sim": 1, "unbert": 0}.get(kind, 3)
    assert np.max(texts[offered[0]].types) == (3 if kind == "unbert" else 0)

    recipe = model.recipe([queries[:2]])
    gradient = jax.jit(jax.grad(recipe.loss))(params, *recipe.pack(queries[:2], 0))
    for path, each in jax.tree.leaves_with_path(gradient):
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        assert np.any(each) or name.endswith("key/bias"), name


@pytest.mark.parametrize("network", [sasrec.Causal, bert4rec.Masked])
def test_only_bert4rec_looks_ahead(network):
    encoder = network(layers.LayerSpec(8, 2, 8, 1e-5))
    turns, present = np.random.default_rng(0).normal(size=(3, 4, 8)), np.ones((3, 4), bool)
    present[:, 3] = False
    turns[1, :2], turns[2, :3] = turns[0, :2], turns[0, :3]
    users, traced = jax.jit(
        lambda: encoder.init_with_output(jax.random.key(0), turns, present, mutable=True)
    )()
    (states,) = traced["intermediates"]["states"]
    assert np.array_equal(states[0, :2], states[1, :2]) == (network is sasrec.Causal)
    # Both read the last turn, and neither the padding after it.
    assert np.abs(users[0] - users[1]).max() > 1e-4 and np.array_equal(users[0], users[2])
