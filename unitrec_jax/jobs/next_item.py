"""Trains and scores the next-item model on a corpus."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from rankcore import config as configs
from rankcore.data import tables
from rankcore.data.schema import TEST, TRAIN, VALID
from rankcore.io import records
from rankcore.run.weights import WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime.devices import Params
from rankcore.train import loop
from unitrec_jax.config import NextItemSettings, UnitrecConfig
from unitrec_jax.data.corpus import Corpus, Impressions
from unitrec_jax.evaluation import judging
from unitrec_jax.jobs import stages
from unitrec_jax.model import next_item as vectors
from unitrec_jax.model import sentences
from unitrec_jax.rank.catalogue import Catalogue
from unitrec_jax.serve import next_item as serving
from unitrec_jax.train import next_item as training

REFIT_SHARE = 0.5  # Of the first training's length.
REFIT_TITLES = {VALID: "Refitting with the valid events", TEST: "Refitting on every event"}


def _scorer(
    corpus: Corpus, catalogue: Catalogue, settings: NextItemSettings, params: Params
) -> judging.Scorer:
    def score(
        split: Impressions, rows: Sequence[int], pools: Sequence[np.ndarray]
    ) -> Iterable[np.ndarray]:
        scores = catalogue.scores(settings, params, [corpus.past(split, row) for row in rows])
        return map(np.take, scores, pools)

    return judging.Scorer(score, catalogue.block)


def _text_vectors(config: UnitrecConfig, workdir: Workdir, corpus: Corpus) -> np.ndarray:
    if not config.next_item.content:
        return np.zeros((len(corpus.entries), 0), np.float32)
    params = sentences.pretrained_params(config, workdir.backbone)
    workdir.weights.save(sentences.WEIGHTS, params)
    encoder = functools.cache(lambda: sentences.Encoder(config, workdir.backbone, params).of_tokens)
    pooling = sentences.spec_of(config, workdir.backbone).pooling
    return stages.item_vectors(config, workdir, corpus, pooling, lambda t: encoder()(t))[:-1]


@dataclasses.dataclass(frozen=True)
class _Run:
    """The phases of a run. Each learns the events of one more split than the one before."""

    config: UnitrecConfig
    workdir: Workdir
    corpus: Corpus
    texts: np.ndarray  # The items' sentence vectors.

    @property
    def codes(self) -> np.ndarray | None:
        return self.corpus.attributes if len(self.corpus.attributes) else None

    def counts(self, last_split: int) -> np.ndarray:
        bought = self.corpus.training_sequences(last_split)
        return np.bincount(bought.moments.values, minlength=len(self.texts))

    def catalogue(self, params: Params, counts: np.ndarray) -> Catalogue:
        return Catalogue(vectors.item_vectors(params, self.texts, self.codes), counts)

    def trained(self) -> WeightsId:
        """Train on the `train` events, and validate on `valid`."""
        config, corpus, settings = self.config, self.corpus, self.config.next_item
        counts, valid = self.counts(TRAIN), judging.Judge(config, corpus, "valid")

        def validate(params: Params) -> float:
            outcomes = valid.rank(_scorer(corpus, self.catalogue(params, counts), settings, params))
            return judging.selection_score(valid.measure(outcomes))

        def initial() -> Params:
            return vectors.initial_params(settings, self.texts, self.codes, counts > 0, config.seed)

        def objective() -> loop.Objective:
            data = self.texts, self.codes, corpus.training_sequences()
            scoring = validate if valid.rows else None
            return training.objective(settings, config.train, *data, config.seed, scoring)

        return stages.train(config, self.workdir, initial, objective)

    def refitted(self, start: WeightsId, last_split: int) -> WeightsId:
        """Continue the training that ended with `start`, on the events up to that split."""
        config, workdir = self.config, self.workdir
        if config.train.max_steps == 0:
            return start
        train = config.train.shortened(REFIT_SHARE)

        def objective() -> loop.Objective:
            data = self.texts, self.codes, self.corpus.training_sequences(last_split)
            fresh = training.objective(config.next_item, train, *data, config.seed)
            return dataclasses.replace(fresh, initial=workdir.weights.load(start))

        key = configs.experiment(config), workdir.record["data"]
        return loop.train(workdir, 1 + last_split, train, objective, key, REFIT_TITLES[last_split])


def train(config: UnitrecConfig, workdir: Workdir, corpus: Corpus) -> judging.Scorer:
    """Train the model, store what it serves, and return the scorer of the one to evaluate."""
    run = _Run(config, workdir, corpus, _text_vectors(config, workdir, corpus))
    weights, known = run.trained(), TRAIN
    if config.next_item.train_on_valid:
        weights, known = run.refitted(weights, VALID), VALID
    evaluated = run.catalogue(workdir.weights.load(weights), run.counts(known))
    shown = tables.strings([corpus.text(entry) for entry in range(len(run.texts))])
    shelf = serving.Shelf(corpus.names, shown, evaluated, corpus.log)
    if config.refit == "never":
        records.save(workdir / serving.STAGE, shelf)
        stages.serve(workdir, weights)
    else:
        served = run.refitted(weights, TEST)
        catalogue = run.catalogue(workdir.weights.load(served), run.counts(TEST))
        shelf = dataclasses.replace(shelf, catalogue=catalogue, evaluated=evaluated)
        records.save(workdir / serving.STAGE, shelf)
        description = f"weights {weights}; refitted on every event after the evaluation"
        stages.serve(workdir, served, description=description, evaluated=weights.files)
    return scorer(config, workdir, corpus)


def scorer(config: UnitrecConfig, workdir: Workdir, corpus: Corpus) -> judging.Scorer:
    """Return the scorer of a finished workdir's model, as it was before it saw the test events."""
    params, shelf = serving.load(workdir, evaluated=True)
    return _scorer(corpus, shelf.catalogue, config.next_item, params)
