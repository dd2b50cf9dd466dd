"""A small network that ranks a query's candidates by their named features.

Axes: Q queries, C candidates, F features.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax

from rankcore.config import TrainConfig
from rankcore.nn.sequence.items import product
from rankcore.runtime.devices import Params
from rankcore.train import loop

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
REFIT_EPOCHS, REFIT_STEPS = 15, 300  # Of a network that continues.
STRETCH = 8  # A feature is taken as a logarithm from about this fraction of its usual top.
CACHED = 6  # The queries that are scored at a time, so as to stay in the cache.
SAMPLE = 1000  # The queries that the features' scales are measured on.
SCALING = ("scales", "means", "spreads")

Features = Mapping[str, np.ndarray]  # Each [..., C].


class Size(NamedTuple):
    """How large a network is, and how long it learns at most."""

    width: int
    steps: int


class Examples(NamedTuple):
    """The queries of one backtest. The likelier candidates come first."""

    features: Features  # Each [Q, C].
    gains: np.ndarray  # [Q, C]: what each would have added to nDCG.


def _arcsinh(x: np.ndarray) -> np.ndarray:
    """Do as `np.arcsinh` does, which has no vector instructions on most CPUs."""
    return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)


def _silu(x: np.ndarray) -> np.ndarray:
    """Compute x * sigmoid(x) by tanh, which is quicker than an exponential and a division."""
    half = x / 2
    result = np.tanh(half)
    result += 1
    return np.multiply(result, half, out=result)


def _logits(silu: Callable[[Any], Any], params: Params, x: Any) -> Any:
    hidden = silu(product(x, params["first"]) + params["bias"])
    return x @ params["linear"] + hidden @ (2 * params["second"])


def _loss(params: Params, piece: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Return the cross-entropy of a softmax over each query's candidates."""
    x, targets = piece
    logits = _logits(jax.nn.silu, params, x.reshape(-1, x.shape[-1]))  # XLA is faster if flat.
    return optax.softmax_cross_entropy(logits.reshape(targets.shape), targets).mean()


def _initial(names: list[str], raw_QxCxF: np.ndarray, width: int) -> Params:
    raw_QxCxF = raw_QxCxF[:: len(raw_QxCxF) // SAMPLE + 1]
    columns = (np.abs(each) for each in np.moveaxis(raw_QxCxF, -1, 0))
    tops = [np.quantile(each[each > 0], 0.9) if each.any() else 1 for each in columns]
    scales = np.array(tops, np.float32) / STRETCH
    x_QxCxF = _arcsinh(raw_QxCxF / scales)
    means = x_QxCxF.mean(1).mean(0)
    # A feature that backtests never varied must not rule when it does vary.
    spreads = np.sqrt(np.square(x_QxCxF - means).mean(1).mean(0)) + 0.05
    first = np.random.default_rng(0).normal(0, (3 * len(names)) ** -0.5, (len(names), width))
    initial = {"first": first, "bias": first[0], "second": 0 * first[0], "linear": 0 * first[:, 0]}
    # These lie among the weights so that a finished phase has them. No gradient reaches them, and
    # weight decay spares all that has one axis.
    initial |= {"scales": scales, "means": means, "spreads": spreads}
    initial |= {"names": np.array(list("\n".join(names).encode()))}
    return {name: each.astype(np.float32) for name, each in initial.items()}


class Lessons(NamedTuple):
    """The queries that a network is trained on."""

    names: list[str]  # Of the features.
    features: np.ndarray  # [Q, C, F]
    gains: np.ndarray  # [Q, C]

    @classmethod
    def of(cls, features: Features, gains: np.ndarray) -> "Lessons":
        return cls(list(features), np.stack(list(features.values()), -1, dtype=np.float32), gains)

    @classmethod
    def joined(cls, parts: Sequence["Lessons"]) -> "Lessons":
        """Return the parts' queries, each with as many candidates as the narrowest has."""
        width = min(each.gains.shape[1] for each in parts)
        features = np.concatenate([each.features[:, :width] for each in parts])
        return cls(parts[0].names, features, np.concatenate([p.gains[:, :width] for p in parts]))

    def training(
        self, start: Params, size: Size
    ) -> tuple[TrainConfig, Callable[[], loop.Objective]]:
        """Return what the loop needs to continue from `start`, or without any to begin anew."""
        epochs, most = (REFIT_EPOCHS, REFIT_STEPS) if start else (TRAINING.epochs, size.steps)
        config = dataclasses.replace(TRAINING, max_steps=min(epochs * self._epoch, most))
        return config, functools.partial(self._objective, start, size.width)

    @property
    def _epoch(self) -> int:
        return len(self.gains) // TRAINING.batch_size + 1

    def _objective(self, start: Params, width: int) -> loop.Objective:
        params, size = start or _initial(self.names, self.features, width), TRAINING.batch_size
        x_QxCxF = (_arcsinh(self.features / params["scales"]) - params["means"]) / params["spreads"]
        # A query's gain counts half through how often it is drawn, and half through its weight.
        roots = np.sqrt(self.gains.sum(1, dtype=np.float64)) + 1e-12
        targets_QxC = (self.gains / (roots[:, None] * roots.mean())).astype(np.float32)
        ends = np.cumsum(roots) / roots.sum()

        def batch(step: int) -> list[tuple[np.ndarray, np.ndarray]]:
            drawn = ends[:-1].searchsorted(np.random.default_rng(step).random(size))
            return [(x_QxCxF[drawn], targets_QxC[drawn])]

        flops = 2.0 * size * x_QxCxF[0].size * width
        return loop.Objective(params, _loss, batch, self._epoch, flops, None)


@dataclasses.dataclass(frozen=True)
class Network:
    """The trained network. It finds its features by name, so others may be added."""

    features: list[str]
    scales: np.ndarray  # [F]
    means: np.ndarray
    spreads: np.ndarray
    params: dict[str, np.ndarray]

    @classmethod
    def of(cls, params: Params) -> Self:
        params = dict(params)
        names = params.pop("names").astype(np.uint8).tobytes().decode().splitlines()
        return cls(names, **{name: params.pop(name) for name in SCALING}, params=params)

    def __call__(self, features: Features) -> np.ndarray:
        """Return each candidate's share of what its query will find, [Q, C].

        Each query has products of its own, so its rounding does not depend on the others.
        """
        raw_FxQxC = np.array([features[name] for name in self.features], np.float32)
        scales, means, spreads = (getattr(self, name)[:, None, None] for name in SCALING)
        logits = np.empty(raw_FxQxC.shape[1:], np.float32)
        for start in range(0, len(logits), CACHED):
            x = (_arcsinh(raw_FxQxC[:, start : start + CACHED] / scales) - means) / spreads
            logits[start : start + CACHED] = _logits(_silu, self.params, x.transpose(1, 2, 0))
        powers = np.exp(logits - logits.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)
