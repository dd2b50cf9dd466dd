"""UniTRec's `run` and `evaluate`, for it and for its baselines."""

import functools
from collections.abc import Sequence
from typing import Any

from rankcore import config as configs
from rankcore.data.sources import Source
from rankcore.errors import UserError
from rankcore.evaluation import results
from rankcore.io import files, records
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.text.backbone import Backbone
from rankcore.train import loop, steps
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data import corpus as corpora
from unitrec_jax.data.corpus import Corpus
from unitrec_jax.data.readers import READERS, own
from unitrec_jax.evaluation import protocol
from unitrec_jax.model import recommender
from unitrec_jax.model.queries import Model
from unitrec_jax.train.sampling import Examples

UNTUNED = "untuned"
TOKENS_PER_QUERY = 32  # Sizes a block of queries: 32 on a CPU, about a thousand on an accelerator.


def _check_test(corpus: Corpus) -> None:
    if not len(corpus.test):
        raise UserError("There is no test data. Check the `split` column and the notices above.")


def _check(config: UnitrecConfig, corpus: Corpus) -> None:
    progress.say(protocol.protocol(corpus, config)["Data"])
    if not (config.model.discriminative or config.model.perplexity):
        raise UserError("model.discriminative and model.perplexity are both false. Keep one score.")
    steps.check_batch(config.train, len(corpus.train.positives.values))
    _check_test(corpus)


def _tokenize(config: UnitrecConfig, corpus: Corpus, backbone: Backbone) -> Corpus:
    limit = max(config.model.history_tokens, config.model.candidate_tokens)
    return corpora.tokenized(corpus, backbone.tokenizer, limit)


def fingerprint(config: UnitrecConfig) -> dict[str, str]:
    return READERS[config.data.format].fingerprint(config.data)


def prepare(config: UnitrecConfig, workdir: Workdir, source: Source | None = None) -> Corpus:
    return preparation.prepare(
        workdir,
        config,
        source.fingerprint() if source else fingerprint(config),
        Corpus,
        key=[
            configs.experiment(config.data),
            config.model.history_tokens,
            config.model.candidate_tokens,
        ],
        backbone=config.backbone,
        architectures=recommender.architectures(config),
        read=lambda: (
            own.read(config.data, source)
            if source
            else READERS[config.data.format].read(config.data)
        ),
        check=functools.partial(_check, config),
        tokenize=functools.partial(_tokenize, config),
    )


def _scorer(
    config: UnitrecConfig, corpus: Corpus, network: Model, params: Params
) -> protocol.Scorer:
    block = max(
        1, devices.inference_tokens(config.chunk_tokens) * devices.count() // TOKENS_PER_QUERY
    )
    return protocol.scorer(config, corpus, network, params, block)


def _objective(config: UnitrecConfig, corpus: Corpus, network: Model) -> loop.Objective:
    examples, options = Examples(corpus, config), config.evaluation
    recipe = network.recipe([examples(step) for step in range(packing.SAMPLE_BATCHES)])
    rows = protocol.sample(corpus.valid, options.max_queries, options.max_validation_queries)

    def validate(params: Params) -> float:
        scores = _scorer(config, corpus, network, params)(corpus.valid, rows)
        return protocol.selection_score(protocol.measure(corpus.valid, rows, scores))

    def batch(step: int) -> Sequence[Any]:
        return recipe.pack(examples(step), step)

    initial, per_epoch = network.initial_params(), examples.order.steps_per_epoch
    return loop.Objective(
        initial, recipe.loss, batch, per_epoch, recipe.forward_flops, validate if rows else None
    )


def serve(workdir: Workdir, weights: str) -> None:
    files.write_json(
        workdir / "serving.json", {"description": f"weights {weights}", "weights": weights}
    )


def run(config: UnitrecConfig, workdir: Workdir, source: Source | None = None) -> results.Results:
    corpus = prepare(config, workdir, source)
    if files.exists(workdir / "metrics.json"):
        return results.load(workdir)
    network = recommender.build(config, workdir.backbone)
    if config.train.max_steps == 0:
        workdir.save_weights(UNTUNED, network.initial_params())
        serve(workdir, UNTUNED)
    else:
        objective = functools.partial(_objective, config, corpus, network)
        key = configs.experiment(config), workdir.record["data"]
        serve(workdir, loop.train(workdir, 1, config.train, objective, key))
    return evaluate(config, workdir)


def evaluate(config: UnitrecConfig, workdir: Workdir) -> results.Results:
    weights = workdir.serving["weights"]
    if workdir.imported:
        corpus = _tokenize(config, READERS[config.data.format].read(config.data), workdir.backbone)
        _check_test(corpus)
    else:
        corpus = records.load(workdir / preparation.STAGE, Corpus)
    params = devices.replicate(workdir.load_weights(weights))
    score = _scorer(config, corpus, recommender.build(config, workdir.backbone), params)
    return protocol.evaluate(config, corpus, score, workdir)
