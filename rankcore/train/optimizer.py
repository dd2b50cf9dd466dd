"""AdamW with clipping, warm-up and decay, as one pure update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rankcore.config import TrainConfig
from rankcore.devices import Params

BETA1 = 0.9


class State(NamedTuple):
    params: Params
    adam: optax.ScaleByAdamState


def initial_state(params: Params) -> State:
    return State(params, optax.scale_by_adam().init(params))


def warmup_steps(config: TrainConfig, steps: int) -> int:
    limit = steps if config.max_warmup_steps is None else config.max_warmup_steps
    return min(int(config.warmup_share * steps), limit)


def learning_rate(config: TrainConfig, steps: int, done: Any) -> jax.Array:
    """The rate of the update that follows `done` earlier ones."""
    warmup = warmup_steps(config, steps)
    decayed = (done - warmup) / max(steps - warmup, 1)
    left = 1 - decayed if config.schedule == "linear" else (1 + jnp.cos(jnp.pi * decayed)) / 2
    return config.learning_rate * jnp.where(done < warmup, done / max(warmup, 1), left)


def _decays(path: Any, param: jax.Array) -> bool:
    """Not biases, LayerNorms, the temperature, or a score head."""
    return param.ndim > 1 and "score_head" not in jax.tree_util.keystr(path)


def update(config: TrainConfig, steps: int, state: State, grads: Params) -> tuple[State, jax.Array]:
    """The next state and the gradient's norm."""
    done, norm = state.adam.count, optax.tree.norm(grads)
    if config.clip_norm:
        grads = optax.tree.scale(jnp.minimum(1, config.clip_norm / (norm + 1e-6)), grads)
    epsilon: Any = config.epsilon
    if config.legacy_adam:
        epsilon = epsilon / jnp.sqrt(1 - config.beta2 ** (done + 1))
    directions, adam = optax.scale_by_adam(BETA1, config.beta2, epsilon).update(grads, state.adam)
    rate = learning_rate(config, steps, done)

    def step(path: Any, param: jax.Array, direction: jax.Array) -> jax.Array:
        decay = config.weight_decay if _decays(path, param) else 0
        return param - rate * (direction + decay * param)

    return State(jax.tree.map_with_path(step, state.params, directions), adam), norm
