"""Which stages a config asks for. Only this module sees the whole config; they get their part."""

import dataclasses
import functools

import numpy as np

from rankcore.data.schema import TRAIN
from rankcore.run.weights import UNTUNED, WeightsId
from uia_jax.config import UiaConfig
from uia_jax.evaluation import queries
from uia_jax.rank.retrieval import Retriever
from uia_jax.train import personal_training, recipe, selection, stages
from uia_jax.train.context import TrainingContext
from uia_jax.train.personal_training import Personalizing
from uia_jax.train.settings import Fitting, Tuning


def personalizing(config: UiaConfig) -> Personalizing:
    return Personalizing(config.seed, config.personalization, config.train)


def towers(config: UiaConfig, context: TrainingContext) -> list[WeightsId]:
    """Train the towers, and name the weights worth serving: untuned first, most trained last."""
    fitting = Fitting(Tuning.of(config), config.heads)
    if config.train.max_steps == 0:
        return [UNTUNED]
    if config.recipe == "catalogue":
        return [UNTUNED, recipe.catalogue(context, fitting, config.phases == 2)]
    if config.frozen:
        return [UNTUNED, recipe.frozen_triples(context, fitting, config.phases)]
    return stages.train(context, fitting.tuning, config.phases)


def trained(config: UiaConfig, context: TrainingContext) -> tuple[dict[str, WeightsId], Retriever]:
    """Return the names of the `towers` and `personal` weights to evaluate, and their retriever."""
    tuning, names = Tuning.of(config), towers(config, context)
    validation = queries.validation(context.dataset, tuning.judging)
    open_weights = functools.partial(context.open, config.model, settings=tuning.judging.retrieval)
    if config.serves_best:
        name, retriever = selection.choose(names, open_weights, validation)
    else:
        name, retriever = names[-1], open_weights(names[-1])
    context.weights.keep(config.model, name)
    weights, personal = {"towers": name}, personalizing(config)
    if config.personalization.enabled and personal.train.max_steps != 0:
        key = [
            context.key(tuning, personal, config.heads),
            config.recipe,
            config.frozen,
            name.files,
        ]
        phase = recipe.PERSONAL if config.recipe == "catalogue" else personal_training.PHASE
        weights["personal"], retriever = personal_training.train(
            context.workdir, retriever, context.dataset, personal, validation, key, phase
        )
        if config.serves_best and validation:
            retriever = selection.blended(retriever, validation, "personalized").retriever
    return weights, retriever


def on_everything(context: TrainingContext) -> TrainingContext:
    """Return the context in which every event is `train`."""
    events = context.dataset.events
    return context.with_events(dataclasses.replace(events, split=np.full_like(events.split, TRAIN)))


def refitted(
    config: UiaConfig, context: TrainingContext, evaluated: Retriever, name: WeightsId
) -> tuple[Retriever, WeightsId]:
    """Fit heads and popularity on every event. A personal network keeps the heads that it knows."""
    everything = on_everything(context)
    if config.recipe == "catalogue" and name != UNTUNED and not evaluated.personal:
        name = recipe.refitted(everything, Fitting(Tuning.of(config), config.heads), name)
    fresh = everything.open(config.model, name, evaluated.settings)
    return dataclasses.replace(evaluated, encoder=fresh.encoder, catalogue=fresh.catalogue), name
