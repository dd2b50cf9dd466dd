"""Which stages a config asks for. Only this module sees the whole config; they get their part."""

import dataclasses
import functools

import numpy as np

from rankcore import config as configs
from rankcore.data.schema import TRAIN
from rankcore.run.workdir import Workdir
from uia_jax.config import Reading, UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.evaluation import queries
from uia_jax.rank.retrieval import Retriever
from uia_jax.train import personal_training, recipe, selection, stages
from uia_jax.train.personal_training import Personalizing
from uia_jax.train.settings import Fitting, Tuning
from uia_jax.train.workshop import UNTUNED, Workshop


def personalizing(config: UiaConfig) -> Personalizing:
    return Personalizing(config.seed, config.personalization, config.train)


def workshop_for(config: UiaConfig, workdir: Workdir, dataset: Dataset) -> Workshop:
    reading = configs.experiment(configs.part(Reading, config.data)) | {"split": dataset.split_by}
    return Workshop(
        workdir,
        dataset,
        [workdir.record["data"], reading],
        config.execution,
        config.lexical,
        keeps_vectors=config.recipe == "catalogue" or config.frozen,
        previous=Workdir(config.previous) if config.previous else None,
    )


def towers(config: UiaConfig, workshop: Workshop) -> list[str]:
    """The names of the weights worth serving: the untuned ones first, the most trained last."""
    fitting = Fitting(Tuning.of(config), config.heads)
    if config.train.max_steps == 0:
        return [UNTUNED]
    if config.recipe == "catalogue":
        return [UNTUNED, recipe.catalogue(workshop, fitting, config.phases == 2)]
    if config.frozen:
        return [UNTUNED, recipe.frozen_triples(workshop, fitting, config.phases)]
    return stages.train(workshop, fitting.tuning, config.phases)


def trained(config: UiaConfig, workshop: Workshop) -> tuple[dict[str, str], Retriever]:
    """The model to evaluate, and the names of its `towers` and `personal` weights."""
    tuning, names = Tuning.of(config), towers(config, workshop)
    validation = queries.validation(workshop.dataset, tuning.judging)
    open_weights = functools.partial(workshop.open, config.model, settings=tuning.judging.retrieval)
    if config.serves_best:
        name, retriever = selection.choose(names, open_weights, validation)
    else:
        name, retriever = names[-1], open_weights(names[-1])
    workshop.keep(config.model, name)
    weights, personal = {"towers": name}, personalizing(config)
    if config.personalization.enabled and personal.train.max_steps != 0:
        key = [workshop.key(tuning, personal, config.heads), config.recipe, config.frozen, name]
        phase = recipe.TOWERS + 1 if config.recipe == "catalogue" else personal_training.PHASE
        weights["personal"], retriever = personal_training.train(
            workshop.workdir, retriever, workshop.dataset, personal, validation, key, phase
        )
        if config.serves_best and validation:
            retriever = selection.blended(retriever, validation, "personalized").retriever
    return weights, retriever


def refits(config: UiaConfig, dataset: Dataset) -> bool:
    """Whoever marks events as `test` means to hold them out."""
    ours = dataset.split_by != "given" and config.train.max_steps != 0
    return config.refit == "always" or (config.refit == "auto" and ours)


def on_everything(workshop: Workshop) -> Workshop:
    events = workshop.dataset.events
    return workshop.with_events(
        dataclasses.replace(events, split=np.full_like(events.split, TRAIN))
    )


def refitted(
    config: UiaConfig, workshop: Workshop, evaluated: Retriever, name: str
) -> tuple[Retriever, str]:
    """With heads and popularity that know every event. A personal network needs its old heads."""
    everything = on_everything(workshop)
    if config.recipe == "catalogue" and name != UNTUNED and not evaluated.personal:
        name = recipe.refitted(everything, Fitting(Tuning.of(config), config.heads), name)
    fresh = everything.open(config.model, name, evaluated.settings)
    return dataclasses.replace(evaluated, encoder=fresh.encoder, catalogue=fresh.catalogue), name
