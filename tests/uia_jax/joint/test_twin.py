"""The PyTorch twin that the speed benchmark times is the same network."""

import functools

import jax
import numpy as np
import pytest
from flax import traverse_util

from benchmarks import joint, joint_twin
from uia_jax.joint import loss
from uia_jax.joint.settings import JointSettings


def test_the_twin_has_the_same_loss_and_gradients():
    settings = joint.without_dropout(JointSettings(width=16, layers=1, negatives=16))
    params, texts, (batch, *_) = joint.prepared(settings, joint.Size(400, 40, 500, 12))
    ours, grads = jax.jit(jax.value_and_grad(functools.partial(loss.frozen, settings)))(
        params, batch, *texts
    )
    twin = joint_twin.Twin(settings, params, *texts)
    theirs = twin(jax.tree.map(lambda array: joint_twin.tensor(np.asarray(array), "cpu"), batch))
    theirs.backward()
    assert theirs.item() == pytest.approx(float(ours), abs=1e-4)
    grads = traverse_util.flatten_dict(grads, sep="/")
    for path, param in twin.named_parameters():
        np.testing.assert_allclose(param.grad, grads[path], rtol=1e-4, atol=1e-5, err_msg=path)
