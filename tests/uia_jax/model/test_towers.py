"""The towers' loss and gradient."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from rankcore.nn import encoders
from rankcore.text import backbone
from rankjax import models
from rankjax.cli import demo
from tests import helpers
from uia_jax.config import UiaConfig
from uia_jax.model.towers import Towers
from uia_jax.train import batches

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_gradient_caching_gives_the_full_batch_gradient_with_dropout(bert_folder, pooling):
    settings = {"model.backbone": bert_folder, "model.pooling": pooling, "model.max_tokens": 64}
    model, texts = models.uia(settings), list(demo.texts().values())
    batch = model.pack([("search", *texts[n : n + 3]) for n in range(0, 48, 3)])
    batch = batch._replace(
        texts=tuple(
            p._replace(rows=jax.tree.map(lambda a: np.resize(a, (16, a.shape[1])), p.rows))
            for p in batch.texts
        )
    )
    towers = Towers.of(UiaConfig().model, backbone.fetch(str(bert_folder), encoders.FAMILIES))
    towers = dataclasses.replace(towers, spec=dataclasses.replace(towers.spec, pooling=pooling))

    def gradient(towers, **options):
        loss, grads = jax.jit(jax.value_and_grad(functools.partial(towers.loss, **options)))(
            model.params, batch
        )
        return float(loss), dict(enumerate(jax.tree.leaves(grads)))

    (loss, whole) = gradient(towers)
    (cached_loss, cached) = gradient(dataclasses.replace(towers, remat=True), chunk_rows=2)
    assert cached_loss == pytest.approx(loss, abs=1e-5)
    helpers.assert_close_to_largest(cached, whole, 1e-5)
    assert float(
        jax.jit(functools.partial(towers.loss, train=False))(model.params, batch)
    ) != pytest.approx(loss)


def test_a_pool_limits_the_negatives_as_the_authors_four_gpus_did():
    allowed = batches.pool_mask(384, 96)
    assert set(allowed.sum(1)) == {192}
    assert np.flatnonzero(allowed[100]).tolist() == [*range(96, 192), *range(480, 576)]
