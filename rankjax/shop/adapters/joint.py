"""UIA's joint model, trained on every task of a shop's log."""

import dataclasses

from rankcore.retrieval.requests import timed
from rankjax.shop.adapters import task_embedding
from rankjax.shop.stage import Stage
from uia_jax.joint import training
from uia_jax.joint.settings import REFIT_SHARE
from uia_jax.joint.signal import Joint

__all__ = ["Joint", "train"]

PHASES = 3, 11
VALIDATION_QUERIES = 1000  # Of each kind. They only choose among a few steps.


def _trained(stage: Stage) -> training.Trained | None:
    """Train the network, or find it trained."""
    config, earlier = stage.config, _trained(stage.earlier) if stage.earlier else None
    train = dataclasses.replace(config.train, cpu_minutes=task_embedding.minutes_left(stage))
    trained = training.train(
        stage.workdir,
        PHASES[1] if stage.earlier else PHASES[0],
        config.joint,
        train.shortened(REFIT_SHARE) if earlier else train,
        stage.log,
        [each.sample(VALIDATION_QUERIES) for each in stage.validation],
        earlier.weights if earlier else None,
        key=stage.key,
        seed=config.seed,
        asked_precision=config.precision,
        earlier=earlier.examples if earlier else None,
    )
    if not trained:
        return None
    if earlier:
        return trained._replace(signal=trained.signal.mixing_like(earlier.signal))
    return trained._replace(signal=training.calibrated(trained.signal, stage.validation, stage.log))


def train(stage: Stage) -> Joint | None:
    """Return None for bare pairs, which have no visits, and which the task heads learn alone."""
    events = stage.dataset.events
    if stage.config.train.max_steps == 0 or not (timed(events) | (events.session >= 0)).any():
        return None
    trained = _trained(stage)
    return trained.signal if trained else None
