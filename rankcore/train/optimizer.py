"""AdamW with clipping, warm-up and decay, as one pure update."""

import dataclasses
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from rankcore.config import TrainConfig
from rankcore.runtime.devices import Params

BETA1 = 0.9


class Groups(NamedTuple):
    """Patterns that are searched for in parameters' paths, such as `user/gru/kernel`."""

    fresh: str | None = None  # These learn at `fresh_learning_rate`, if that is set.
    undecayed: str = "score_head"  # Besides biases, LayerNorms and scalars.


USUAL_GROUPS = Groups()


class State(NamedTuple):
    params: Params
    adam: optax.ScaleByAdamState


def initial_state(params: Params) -> State:
    return State(params, optax.scale_by_adam().init(params))


class Span(NamedTuple):
    """A phase's steps, and how many of them warm up."""

    steps: Any
    warmup: Any


def span(config: TrainConfig, steps: int) -> Span:
    limit = steps if config.max_warmup_steps is None else config.max_warmup_steps
    return Span(steps, min(int(config.warmup_share * steps), limit))


def learning_rate(config: TrainConfig, span: Span, done: Any) -> jax.Array:
    """The rate of the update that follows `done` earlier ones."""
    steps, warmup = span
    decayed = (done - warmup) / jnp.maximum(steps - warmup, 1)
    left = 1 - decayed if config.schedule == "linear" else (1 + jnp.cos(jnp.pi * decayed)) / 2
    return config.learning_rate * jnp.where(done < warmup, done / jnp.maximum(warmup, 1), left)


def _matches(pattern: str | None, path: Any) -> bool:
    return bool(
        pattern and re.search(pattern, jax.tree_util.keystr(path, simple=True, separator="/"))
    )


def update(
    config: TrainConfig, span: Span, state: State, grads: Params, groups: Groups = USUAL_GROUPS
) -> tuple[State, jax.Array]:
    """The next state and the gradient's norm."""
    done, norm = state.adam.count, optax.tree.norm(grads)
    if config.clip_norm:  # PyTorch's formula, which optax's differs from by the 1e-6.
        grads = optax.tree.scale(jnp.minimum(1, config.clip_norm / (norm + 1e-6)), grads)
    epsilon: Any = config.epsilon
    if config.legacy_adam:
        epsilon = epsilon / jnp.sqrt(1 - config.beta2 ** (done + 1))
    decays = jax.tree.map_with_path(
        lambda path, param: param.ndim > 1 and not _matches(groups.undecayed, path), state.params
    )
    adamw = optax.adamw(
        1.0, BETA1, config.beta2, epsilon, weight_decay=config.weight_decay, mask=decays
    )
    # Only the first of its states holds anything, and checkpoints store that one alone.
    _, *stateless = jax.eval_shape(adamw.init, state.params)
    changes, (adam, *_) = adamw.update(grads, (state.adam, *stateless), state.params)
    rate = fresh_rate = learning_rate(config, span, done)
    if config.fresh_learning_rate is not None:
        fresh = dataclasses.replace(config, learning_rate=config.fresh_learning_rate)
        fresh_rate = learning_rate(fresh, span, done)

    def step(path: Any, param: jax.Array, change: jax.Array) -> jax.Array:
        return param + (fresh_rate if _matches(groups.fresh, path) else rate) * change

    return State(jax.tree.map_with_path(step, state.params, changes), adam), norm
