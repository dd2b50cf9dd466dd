"""UIA's `run` and `evaluate`."""

import dataclasses
import functools
from collections.abc import Callable

from rankcore import config as configs
from rankcore.config.evaluation import refits
from rankcore.config.lexical import language_named
from rankcore.data.dataset import Dataset
from rankcore.data.schema import TEST
from rankcore.data.sources import Source
from rankcore.data.tasks import Task
from rankcore.errors import UserError
from rankcore.evaluation import results, sections
from rankcore.io import records
from rankcore.nn import encoders
from rankcore.retrieval.popularity import Popularity
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.serving import stored, users
from rankcore.text.backbone import Backbone
from rankcore.train import losses, steps
from uia_jax.config import Reading, UiaConfig
from uia_jax.data import dataset as datasets
from uia_jax.evaluation import protocol, published
from uia_jax.evaluation.queries import Judging
from uia_jax.model import teacher
from uia_jax.model.encoder import engine_for
from uia_jax.model.towers import Towers
from uia_jax.rank import retrieval
from uia_jax.rank.retrieval import Retriever
from uia_jax.serve import serving
from uia_jax.train import negatives, personal_training, plan
from uia_jax.train.context import TrainingContext, training_data
from uia_jax.train.settings import Tuning


def _check_test(config: UiaConfig, dataset: Dataset) -> None:
    if not any(len(dataset.rows(TEST, Task.named(name))) for name in config.data.tasks):
        raise UserError(
            f"There is no test data for {', '.join(config.data.tasks) or 'no task'}. Mark some "
            "events `test`, or let --config.data.split=request divide them."
        )


def check_settings(config: UiaConfig) -> None:
    """Refuse the mistakes in a config that need no data to find."""
    language_named(config.lexical.language)
    if config.previous and not Workdir(config.previous).started:
        raise UserError(
            f"previous: {config.previous} is not a workdir. Name last time's --workdir."
        )


def _check_teacher(config: UiaConfig) -> None:
    distills = losses.Loss(config.model.loss).needs_teacher
    if distills or config.negatives.denoise is not None:
        if config.recipe != "triples":
            key = f"model.loss={config.model.loss}" if distills else "negatives.denoise"
            raise UserError(
                f"{key} needs a teacher, which scores triples. Pass --config.recipe=triples."
            )
        teacher.fetch(config.negatives.teacher)


def _check(config: UiaConfig, dataset: Dataset) -> None:
    progress.say(
        sections.protocol(dataset, Judging.of(config))["Data"] + f" Split: {dataset.split_by}."
    )
    check_settings(config)
    _check_teacher(config)
    examples, tuning = 0, Tuning.of(config)
    for task in map(Task.named, config.data.tasks):
        pairs = len(negatives.capped_pairs(dataset, tuning.mining.caps, task, config.seed, 1)[0])
        examples += round(pairs * tuning.share_of(task))
    steps.check_batch(config.train, examples)
    _check_test(config, dataset)
    if config.personalization.enabled:
        timed = len(personal_training.training_rows(dataset))
        steps.check_batch(plan.personalizing(config).train, timed, "personalization")


def fingerprint(config: UiaConfig) -> dict[str, str]:
    return datasets.open_source(config.data).fingerprint()


def prepare_data(
    run: configs.RunConfig,
    config: UiaConfig,
    workdir: Workdir,
    source: Source,
    read: Callable[[], Dataset],
    check: Callable[[Dataset], None],
) -> Dataset:
    """Read, check and tokenize data for the towers of `config`, and bind the workdir to `run`."""

    def check_towers(backbone: Backbone) -> None:
        towers, size = Towers.of(config.model, backbone), config.train.batch_size
        engine_for(towers, config.engine)
        towers.criterion.check(size, 2 * size, towers.width)

    def tokenize(dataset: Dataset, backbone: Backbone) -> Dataset:
        return datasets.tokenized(dataset, backbone.tokenizer, config.model.longest)

    reading = configs.experiment(configs.part(Reading, config.data))
    return preparation.prepare(
        workdir,
        run,
        source.fingerprint(),
        Dataset,
        key=[reading, config.model.longest, config.model.as_sentences],
        backbone=config.model.backbone,
        architectures=encoders.FAMILIES,
        read=read,
        check=check,
        tokenize=tokenize,
        as_sentences=config.model.as_sentences,
        check_backbone=check_towers,
    )


def prepare(config: UiaConfig, workdir: Workdir, source: Source | None = None) -> Dataset:
    """Return the tokenized data set, binding the workdir if it is new."""
    source = source or datasets.open_source(config.data)
    read = functools.partial(datasets.untokenized, source, configs.part(Reading, config.data))
    return prepare_data(config, config, workdir, source, read, functools.partial(_check, config))


def _train(config: UiaConfig, workdir: Workdir, dataset: Dataset) -> None:
    context = TrainingContext.of(config, workdir, dataset)
    weights, retriever = plan.trained(config, context)
    blends = [
        f"{Task(task).label}{' (personal)' if personal else ''}: {blend}"
        for (task, personal), blend in retriever.blends.items()
    ]
    description = "; ".join([f"weights {' and '.join(map(str, weights.values()))}", *blends])
    refit = None
    if refits(config.refit, dataset.split_by, config.train.max_steps):
        refit = plan.refitted(config, context, retriever, weights["towers"])
        description += "; refitted on every event after the evaluation"
    progress.say(f"Serving {description}.")
    users.save_histories(workdir, dataset)
    serving.save(workdir, retriever, weights, description, refit)


def run(config: UiaConfig, workdir: Workdir, source: Source | None = None) -> results.Results:
    """Prepare, train and evaluate, skipping whatever is finished."""
    dataset = prepare(config, workdir, source)
    train = functools.partial(_train, config, workdir, dataset)
    return stored.finish(workdir, serving.SIGNALS, train, lambda: evaluate(config, workdir))


def _on_own_data(config: UiaConfig, imported: Retriever) -> tuple[Retriever, Dataset]:
    dataset = datasets.untokenized(datasets.open_source(config.data), config.data)
    _check_test(config, dataset)
    catalogue, items = imported.catalogue, dataset.items
    if (catalogue.items.ids, catalogue.items.texts) != (items.ids, items.texts):
        catalogue = retrieval.catalogue_of(items, imported.encoder, config.lexical)
    popularity = Popularity.fit(training_data(dataset, imported.encoder, catalogue.dense.vectors))
    catalogue = dataclasses.replace(
        catalogue, signals=catalogue.signals | {Popularity.name: popularity}
    )
    # The network's user rows are not this data's, so it is the towers that are scored.
    return dataclasses.replace(imported, catalogue=catalogue, personal=None), dataset


def evaluate(config: UiaConfig, workdir: Workdir) -> results.Results:
    """Score the model as it was before any refit or update."""
    retriever = serving.load(config, workdir, evaluated=True)
    if workdir.imported and not preparation.is_copied(workdir, config.data):
        retriever, dataset = _on_own_data(config, retriever)
    else:
        dataset = records.load(workdir / preparation.STAGE, Dataset)
    paper_data = published.experiment_of(config, workdir.record["data"])
    return protocol.evaluate(retriever, dataset, Judging.of(config), workdir, paper_data)
