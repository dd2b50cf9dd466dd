"""The optimiser's options."""

import jax.numpy as jnp
import pytest

from rankcore.config import TrainConfig
from rankcore.train import optimizer


def test_legacy_adam_adds_epsilon_before_the_bias_correction():
    config = TrainConfig(
        learning_rate=1.0, warmup_share=0, epsilon=1e-3, legacy_adam=True, weight_decay=0
    )
    state, _ = optimizer.update(
        config,
        optimizer.span(config, 10),
        optimizer.initial_state({"w": jnp.zeros(1)}),
        {"w": jnp.full(1, 0.01)},
    )
    first, second = 0.1 * 0.01, 0.001 * 0.01**2
    assert float(state.params["w"][0]) == pytest.approx(
        -(0.001**0.5) / 0.1 * first / (second**0.5 + 1e-3), rel=1e-4
    )
