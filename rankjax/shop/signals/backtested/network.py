"""A small network that ranks a query's candidates by their named features.

Axes: Q queries, C candidates, F features.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rankcore.config import TrainConfig
from rankcore.runtime.devices import Params
from rankcore.train import loop

MIN_QUERIES, MAX_QUERIES = 500, 12_000
WIDTH = 128
TRAINING = TrainConfig(
    batch_size=64,
    learning_rate=5e-3,
    epochs=30,
    schedule="cosine",
    weight_decay=0.1,
    clip_norm=0,
    keep="last",
    log_every=100,
    checkpoint_every=10**6,  # A checkpoint would take longer than the steps that it saves.
)
FADING = 0.7  # What a backtest counts, beside the next later one.
STRETCH = 8  # A feature is taken as a logarithm from about this fraction of its usual top.
CACHED = 512  # The candidates that are scored at a time, so as to stay in the cache.
SCALING = ("scales", "means", "spreads")

Features = Mapping[str, np.ndarray]  # Each [..., C].
# Runs a phase of the training loop, or finds it finished, and returns its weights.
Train = Callable[[TrainConfig, Callable[[], loop.Objective]], Params]


class Examples(NamedTuple):
    """The queries of one backtest. The likelier candidates come first."""

    features: Features  # Each [Q, C].
    gains: np.ndarray  # [Q, C]: what each would have added to nDCG.


class _TooFewQueries(Exception):
    pass


def _stacked(features: Features) -> np.ndarray:
    return np.stack(list(features.values()), -1, dtype=np.float32)


def _gathered(backtests: Iterable[Examples]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the names, features and gains of the queries with a hit, from enough backtests."""
    names: list[str] = []
    parts: list[tuple[np.ndarray, np.ndarray]] = []
    for features, gains in backtests:
        if parts and 2 * gains.shape[1] < parts[0][1].shape[1]:
            break  # The shop had few items then, and all backtests are cut to the narrowest.
        if (hit := gains.any(1)).any():
            names = list(features)
            parts.append((_stacked(features)[hit], gains[hit] * FADING ** len(parts)))
        if sum(len(gains) for _, gains in parts) >= MAX_QUERIES:
            break
    if sum(len(gains) for _, gains in parts) < MIN_QUERIES:
        raise _TooFewQueries
    width = min(gains.shape[1] for _, gains in parts)
    x, gains = (np.concatenate([a[:, :width] for a in side]) for side in zip(*parts, strict=True))
    return names, x, gains


def _arcsinh(x: np.ndarray) -> np.ndarray:
    """Do as `np.arcsinh` does, which has no vector instructions on most CPUs."""
    return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)


def _logits(xp: ModuleType, params: Params, x: Any) -> Any:
    hidden = x @ params["first"] + params["bias"]
    return x @ params["linear"] + (hidden * (1 + xp.tanh(hidden / 2))) @ params["second"]


def _loss(params: Params, piece: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Return the cross-entropy of a softmax over each query's candidates."""
    x, targets = piece
    logits = _logits(jnp, params, x.reshape(-1, x.shape[-1]))  # Flat, XLA takes a quarter less.
    return optax.softmax_cross_entropy(logits.reshape(targets.shape), targets).mean()


def _objective(backtests: Iterable[Examples]) -> loop.Objective:
    names, raw_QxCxF, gains_QxC = _gathered(backtests)
    columns = (np.abs(each) for each in np.moveaxis(raw_QxCxF, -1, 0))
    tops = [np.quantile(each[each > 0], 0.9) if each.any() else 1 for each in columns]
    scales = np.array(tops, np.float32) / STRETCH
    x_QxCxF = _arcsinh(raw_QxCxF / scales)
    means = x_QxCxF.mean(1).mean(0)
    x_QxCxF -= means
    # A feature that backtests never varied must not rule when it does vary.
    spreads = np.sqrt(np.square(x_QxCxF).mean(1).mean(0)) + 0.05
    x_QxCxF /= spreads

    # A query's gain sets half by how often it is drawn, and half by its weight, how much it counts.
    roots = np.sqrt(gains_QxC.sum(1, dtype=np.float64)) + 1e-12
    targets_QxC = (gains_QxC / (roots[:, None] * roots.mean())).astype(np.float32)
    ends = np.cumsum(roots) / roots.sum()

    def batch(step: int) -> list[tuple[np.ndarray, np.ndarray]]:
        drawn = ends[:-1].searchsorted(np.random.default_rng(step).random(TRAINING.batch_size))
        return [(x_QxCxF[drawn], targets_QxC[drawn])]

    first = np.random.default_rng(0).normal(0, (3 * len(names)) ** -0.5, (len(names), WIDTH))
    initial = {"first": first, "bias": first[0], "second": 0 * first[0], "linear": 0 * first[:, 0]}
    # No gradient reaches these. They lie among the weights so that a finished phase has them.
    initial |= {"scales": scales, "means": means, "spreads": spreads}
    params: Params = {name: each.astype(np.float32) for name, each in initial.items()}
    params["places"] = {name: np.full(1, at, np.float32) for at, name in enumerate(names)}
    flops = 2.0 * TRAINING.batch_size * x_QxCxF[0].size * WIDTH
    return loop.Objective(params, _loss, batch, len(roots) // TRAINING.batch_size + 1, flops, None)


@dataclasses.dataclass(frozen=True)
class Network:
    """The trained network. It finds its features by name, so others may be added."""

    features: list[str]
    scales: np.ndarray  # [F]
    means: np.ndarray
    spreads: np.ndarray
    params: dict[str, np.ndarray]

    @classmethod
    def fit(cls, backtests: Iterable[Examples], train: Train) -> Self | None:
        """Train on the backtests, or return None if they hold too little to learn from."""
        try:
            params = dict(train(TRAINING, lambda: _objective(backtests)))
        except _TooFewQueries:
            return None
        places, scaling = params.pop("places"), {name: params.pop(name) for name in SCALING}
        return cls(sorted(places, key=lambda name: places[name][0]), **scaling, params=params)

    def __call__(self, features: Features) -> np.ndarray:
        """Return each candidate's share of what its query will find, [..., C]."""
        raw_FxN = np.array([features[name] for name in self.features], np.float32)
        shape, raw_FxN = raw_FxN.shape[1:], raw_FxN.reshape(len(raw_FxN), -1)
        logits = np.empty(raw_FxN.shape[1], np.float32)
        for start in range(0, len(logits), CACHED):
            x = _arcsinh(raw_FxN[:, start : start + CACHED] / self.scales[:, None])
            x = (x - self.means[:, None]) / self.spreads[:, None]
            logits[start : start + CACHED] = _logits(np, self.params, x.T)
        logits = logits.reshape(shape)
        powers = np.exp(logits - logits.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)
