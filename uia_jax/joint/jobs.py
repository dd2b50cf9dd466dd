"""The joint model's run: train on frozen vectors, tune the towers, refit, store and evaluate."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankcore.config import TrainConfig
from rankcore.config.evaluation import refits
from rankcore.data import logs, tables
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TEST, TRAIN, VALID
from rankcore.data.sources import Source
from rankcore.data.tasks import Task
from rankcore.errors import NothingToLearn, UserError
from rankcore.evaluation import log_splits
from rankcore.evaluation.queries import EvalSet
from rankcore.evaluation.results import Results
from rankcore.io import records
from rankcore.retrieval.base import Signal, TrainingData
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.query_clicks import QueryClicks
from rankcore.retrieval.visits import Rhythm
from rankcore.run import preparation
from rankcore.run.weights import UNTUNED, WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.runtime.devices import Params
from rankcore.serving import stored, users
from rankcore.serving.stored import Generation
from rankcore.train import loop
from uia_jax import jobs as uia
from uia_jax.joint import evaluation, serving, training, tuning
from uia_jax.joint.baselines import training as baselines
from uia_jax.joint.config import JointConfig
from uia_jax.joint.examples import Examples
from uia_jax.joint.settings import REFIT_SHARE
from uia_jax.joint.signal import Joint
from uia_jax.serve.serving import encoder_record
from uia_jax.train.context import TrainingContext
from uia_jax.train.frozen import Frozen

FROZEN, TUNED, REFIT = 1, 2, 3  # The phases.


class Model(NamedTuple):
    """The result of a phase."""

    data: TrainingData
    towers: WeightsId
    signal: Signal
    weights: Params


def fingerprint(config: JointConfig) -> dict[str, str]:
    return logs.open_source(config.data).fingerprint()


def _training_data(config: JointConfig, dataset: Dataset, frozen: Frozen | None) -> TrainingData:
    """Return the `train` events, with the texts' vectors if there are towers yet."""

    def embed(asked: Sequence[tuple[int, str]]) -> np.ndarray:
        assert frozen
        texts = tables.strings([text for _, text in asked])
        return frozen.requests(tables.positions(texts, dataset.texts))

    vectors = frozen.items if frozen else np.zeros((dataset.item_count, 0), np.float32)
    known, keywords = np.flatnonzero(dataset.events.split == TRAIN), config.towers.lexical
    return TrainingData(
        dataset.items, vectors, dataset.events, known, dataset.source, embed, keywords
    )


def _tasks(config: JointConfig, dataset: Dataset) -> list[Task]:
    """Return the tasks that the configured network will learn from this log."""
    data = _training_data(config, dataset, None)
    tasks = Examples(config.joint, data).tasks if len(data.known) else []
    return [task for task in tasks if config.architecture == "joint" or task in baselines.TASKS]


def _check(config: JointConfig, dataset: Dataset) -> None:
    events = dataset.events
    progress.say(
        f"{dataset.item_count:,} items, {len(events.item):,} events, {len(events.users):,} users. "
        f"Split: {dataset.split_by}."
    )
    if not (tasks := _tasks(config, dataset)):
        raise NothingToLearn(
            f"The training events teach none of {', '.join(config.joint.tasks)}. Search needs a "
            "`query` column, recommend a user who comes back, and complement an order of two items."
        )
    if not evaluation.sets(evaluation.queries_of(config, dataset, True), TEST, tasks, 1):
        raise UserError(
            f"There is no test data for {', '.join(task.label for task in tasks)}. Use a longer "
            "log, or another --config.data.split."
        )


@dataclasses.dataclass(frozen=True)
class _Run:
    config: JointConfig
    context: TrainingContext
    validation: Sequence[EvalSet]

    def _data(self, towers: WeightsId) -> TrainingData:
        frozen = self.context.vectors.frozen(self.config.model, towers)
        return _training_data(self.config, self.context.dataset, frozen)

    def _phase(
        self,
        number: int,
        train: TrainConfig,
        data: TrainingData,
        validation: Sequence[EvalSet] = (),
        start: Params | None = None,
    ) -> tuple[Signal, Params]:
        """Train the configured network on frozen vectors."""
        config, workdir = self.config, self.context.workdir
        key = self.context.key(config)
        if config.architecture == "joint":
            given = workdir, number, config.joint, train, data, validation, start
            trained = training.train(
                *given, key=key, seed=config.seed, asked_precision=config.precision
            )
            assert trained, "The run began by checking that there is a task."
            return trained.signal, trained.weights
        trainer = baselines.Trainer(config.architecture, Examples(config.joint, data), config.seed)
        params = start or trainer.initial_params()
        if train.max_steps != 0:
            objective = functools.partial(trainer.objective, train, params, validation)
            params = workdir.weights.load(loop.train(workdir, number, train, objective, key))
        return trainer.signal(params), params

    def frozen(self) -> Model:
        data = self._data(UNTUNED)
        return Model(data, UNTUNED, *self._phase(FROZEN, self.config.train, data, self.validation))

    def tuned(self, start: Model) -> Model:
        config, context = self.config, self.context

        def validate(params: Params) -> dict[str, float]:
            towers = {name: each for name, each in params.items() if name != tuning.NETWORK}
            encoder = context.encoders.plain(config.model, towers)
            frozen = Frozen(context.dataset, encoder, context.vectors.items(config.model, towers))
            data = _training_data(config, context.dataset, frozen)
            signal = Joint.of(Examples(config.joint, data), params[tuning.NETWORK])
            return training.validation_scores(signal, training.embedded(self.validation, data))

        def objective() -> loop.Objective:
            initial = context.weights.load(config.model, UNTUNED) | {tuning.NETWORK: start.weights}
            examples, scorer = Examples(config.joint, start.data), self.validation and validate
            return tuning.objective(config, context, examples, initial, scorer or None)

        train, key = tuning.training(config), context.key(config)
        name = loop.train(context.workdir, TUNED, train, objective, key, "Tuning the towers")
        params, data = context.workdir.weights.load(name)[tuning.NETWORK], self._data(name)
        return Model(data, name, Joint.of(Examples(config.joint, data), params), params)

    def calibrated(self, model: Model) -> Model:
        if not isinstance(model.signal, Joint):
            return model
        return model._replace(signal=training.calibrated(model.signal, self.validation, model.data))

    def refitted(self, start: Model) -> Model:
        """Go on training the network, now on every event."""
        data = dataclasses.replace(start.data, known=np.arange(len(start.data.events.item)))
        train = self.config.train.shortened(REFIT_SHARE)
        signal, weights = self._phase(REFIT, train, data, start=start.weights)
        if isinstance(signal, Joint) and isinstance(start.signal, Joint):
            signal = signal.mixing_like(start.signal)
        return Model(data, start.towers, signal, weights)

    def generation(self, model: Model) -> Generation:
        data = model.data
        beside = (
            Dense(data.vectors),
            self.context.bm25(),
            QueryClicks.fit(data),
            Popularity.fit(data),
        )
        return Generation(
            Catalogue.of(data.items, [*beside, model.signal]), {"towers": model.towers}
        )


def _train(config: JointConfig, workdir: Workdir, dataset: Dataset) -> None:
    context = TrainingContext.of(config.towers, workdir, dataset)
    repeats = log_splits.has_repeats(dataset.events, np.flatnonzero(dataset.events.split == TRAIN))
    queries, cap = evaluation.queries_of(config, dataset, repeats), config.evaluation
    validation = evaluation.sets(
        queries, VALID, _tasks(config, dataset), cap.max_validation_requests
    )
    run = _Run(config, context, validation)
    model, description = run.frozen(), f"the {config.architecture} network on frozen towers"
    if workdir.decided("tuning", lambda: tuning.is_wanted(config)):
        model, description = run.tuned(model), "the joint network on tuned towers"
    model = run.calibrated(model)
    evaluated, refit = run.generation(model), None
    if refits(config.refit, dataset.split_by, config.train.max_steps):
        refit = run.generation(model := run.refitted(model))
        description += "; refitted on every event after the evaluation"
    context.weights.keep(config.model, model.towers)
    towers = devices.replicate(context.weights.load(config.model, model.towers))
    record = {
        "description": description,
        **encoder_record(context.encoders.plain(config.model, towers)),
        **serving.Shoppers(Rhythm.of(model.data.visits), repeats).record(),
    }
    users.save_histories(workdir, dataset)
    stored.save(workdir, record, evaluated, refit)


def run(config: JointConfig, workdir: Workdir, source: Source | None = None) -> Results:
    uia.check_settings(config.towers)
    if config.model.loss != "softmax":
        raise UserError("The joint model has a loss of its own. Drop model.loss.")
    source = source or logs.open_source(config.data)
    data = config.data
    read = functools.partial(log_splits.read, source, data, data.split, data.split_seed)
    check = functools.partial(_check, config)
    dataset = uia.prepare_data(config, config.towers, workdir, source, read, check)
    train = functools.partial(_train, config, workdir, dataset)
    return stored.finish(workdir, serving.SIGNALS, train, lambda: evaluate(config, workdir))


def evaluate(config: JointConfig, workdir: Workdir) -> Results:
    dataset = records.load(workdir / preparation.STAGE, Dataset)
    queries = evaluation.queries_of(config, dataset, serving.Shoppers.of(workdir).repeats)
    return evaluation.evaluate(serving.load(config, workdir, evaluated=True), queries, workdir)
