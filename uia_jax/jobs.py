"""UIA's `run` and `evaluate`."""

import dataclasses

from rankcore import config as configs
from rankcore.data.schema import SIMILAR, TASKS, TEST
from rankcore.data.sources import Source
from rankcore.errors import UserError
from rankcore.evaluation import results
from rankcore.io import files, records
from rankcore.nn import encoders
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from rankcore.text.backbone import Backbone
from rankcore.train import steps
from uia_jax.config import UiaConfig
from uia_jax.data import dataset as datasets
from uia_jax.data.dataset import Dataset
from uia_jax.evaluation import protocol
from uia_jax.model.towers import Towers
from uia_jax.rank import catalogue
from uia_jax.serve import serving
from uia_jax.train import negatives, personal_training
from uia_jax.train.stages import Stages


def _check_test(config: UiaConfig, dataset: Dataset) -> None:
    if not any(len(dataset.rows(TEST, TASKS.index(name))) for name in config.data.tasks):
        raise UserError(
            f"There is no test data for {', '.join(config.data.tasks) or 'no task'}. Mark some "
            "events `test`, or let --config.data.split=request divide them."
        )


def _check(config: UiaConfig, dataset: Dataset) -> None:
    progress.say(protocol.protocol(dataset, config)["Data"] + f" Split: {dataset.split_by}.")
    examples = 0
    for task in map(TASKS.index, config.data.tasks):
        pairs = len(negatives.capped_pairs(dataset, config.data, task, config.seed, 1)[0])
        examples += round(pairs * (config.data.similar_share if task == SIMILAR else 1))
    steps.check_batch(config.train, examples)
    _check_test(config, dataset)
    if config.personalization.enabled:
        timed = int(personal_training.training_timeline(dataset).usable.sum())
        steps.check_batch(personal_training.train_config(config), timed, "personalization")


def fingerprint(config: UiaConfig) -> dict[str, str]:
    return datasets.open_source(config.data).fingerprint()


def prepare(config: UiaConfig, workdir: Workdir, source: Source | None = None) -> Dataset:
    source = source or datasets.open_source(config.data)

    def tokenize(dataset: Dataset, backbone: Backbone) -> Dataset:
        Towers.from_config(config, backbone)  # Refuses an unsupported pooling.
        return datasets.tokenized(dataset, backbone.tokenizer, config)

    drawn_later = ("tasks", "max_per_query", "max_per_anchor", "similar_share", "drop_identical")
    reading = {k: v for k, v in configs.experiment(config.data).items() if k not in drawn_later}
    return preparation.prepare(
        workdir,
        config,
        source.fingerprint(),
        Dataset,
        key=[reading, config.model.max_tokens, config.model.max_item_tokens],
        backbone=config.model.backbone,
        architectures=encoders.FAMILIES,
        read=lambda: datasets.untokenized(source, config.data),
        check=lambda dataset: _check(config, dataset),
        tokenize=tokenize,
    )


def run(config: UiaConfig, workdir: Workdir, source: Source | None = None) -> results.Results:
    dataset = prepare(config, workdir, source)
    if files.exists(workdir / "metrics.json"):
        return results.load(workdir)
    if not files.exists(workdir / "serving.json"):
        Stages(config, workdir, dataset).run()
    return evaluate(config, workdir)


def evaluate(config: UiaConfig, workdir: Workdir) -> results.Results:
    retriever = serving.load(config, workdir, generation=0)
    if not workdir.imported:
        return protocol.evaluate(
            retriever, records.load(workdir / preparation.STAGE, Dataset), workdir
        )
    dataset = datasets.untokenized(datasets.open_source(config.data), config.data)
    _check_test(config, dataset)
    dataset = datasets.tokenized(dataset, workdir.backbone.tokenizer, config)
    indexed = retriever.catalogue
    if indexed.items != dataset.items:
        indexed = catalogue.of_items(dataset.items, retriever.encoder)
    indexed = dataclasses.replace(indexed, popularity=catalogue.popularity(dataset))
    # The network's user rows are not this data's, so it is the towers that are scored.
    plain = dataclasses.replace(retriever, catalogue=indexed, personal=None)
    return protocol.evaluate(plain, dataset, workdir)
