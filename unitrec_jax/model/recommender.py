"""UniTRec as a `Model`, and the choice between it and a baseline."""

import functools
import itertools
import threading
from collections.abc import Collection, Sequence

import numpy as np

from rankcore import engines
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from rankcore.text.backbone import Backbone
from rankcore.train import optimizer
from rankcore.train.losses import Loss
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model import bart, pieces, scoring, weights
from unitrec_jax.model.baselines import BASELINES
from unitrec_jax.model.framing import Framer
from unitrec_jax.model.queries import Model, Query, Recipe, Scores
from unitrec_jax.model.scorer import Scorer, agreement

LAYOUT_SAMPLES = 8
ONNX_ENGINES = {"onnx": False, "onnx_int8": True}
INT8_FROM_WIDTH = 256  # A narrower model has little to gain.
MIN_AGREEMENT = 0.95
GROUPS = optimizer.Groups(fresh="score_head|temperature")


class Recommender:
    """UniTRec as a `Model`."""

    def __init__(
        self, config: UnitrecConfig, backbone: Backbone, engine: str | None = None
    ) -> None:
        """Describe the model. `engine` is what `auto` chose for a workdir's weights."""
        self.config, self._source = config, backbone.pinned(config.model.backbone)
        self.criterion = Loss(config.model.loss, config.model.margin)
        dtype = devices.compute_dtype(config.precision)
        self.spec = bart.BartSpec.from_config(backbone.config, config.model, dtype)
        start = backbone.config["decoder_start_token_id"]
        self.frame = Framer(config, backbone.tokenizer, start, self.spec.positions)
        self.engine = engines.resolve(config.engine, dtype, engine)
        self._started: tuple[Params, str, Scorer] | None = None
        self._starting = threading.Lock()
        self.frozen: Collection[str] = ()
        if config.model.frozen_layers is not None and config.model.pretrained:
            self.frozen = weights.lower_parts(self.spec, config.model.frozen_layers)

    def initial_params(self) -> Params:
        source, seed = self._source, self.config.seed
        if not self.config.model.pretrained:
            return weights.random_params(self.spec, seed)
        return weights.pretrained_params(self.spec, backbones.weights(source), source, seed)

    def examples(self, queries: Sequence[Query]) -> list[pieces.Example]:
        frame = self.frame
        return [
            pieces.Example(frame.history(q.history), [frame.candidate(c) for c in q.candidates])
            for q in queries
        ]

    def recipe(self, samples: Sequence[Sequence[Query]]) -> Recipe:
        train, choices = self.config.train, len(samples[0][0].candidates)
        framed = [self.examples(batch) for batch in samples[:LAYOUT_SAMPLES]]
        layout = pieces.fit(framed, self.spec, self.config.model.history_tokens, train.chunk_tokens)
        network = bart.UniTRec(self.spec, train.remat)
        loss = functools.partial(bart.loss, network, choices, criterion=self.criterion)
        flops = np.mean([sum(self.spec.flops(*e.size.tolist()) for e in batch) for batch in framed])
        return Recipe(lambda queries, _: layout(self.examples(queries)), loss, float(flops), GROUPS)

    def _scorer(self, params: Params) -> Scorer:
        """Return the ONNX scorer of `params`. Writing graphs takes seconds, so the last is kept."""
        with self._starting:
            kept = self._started
            if not kept or kept[0] is not params or kept[1] != self.engine:
                kept = self._started = None  # So that two are never held.
                scorer = Scorer(self.spec, params, ONNX_ENGINES[self.engine])
                kept = self._started = params, self.engine, scorer
            return kept[2]

    def score(self, params: Params, queries: Sequence[Query]) -> list[Scores]:
        examples = self.examples(queries)
        if self.engine in ONNX_ENGINES:
            return list(itertools.starmap(self._scorer(params), examples))
        histories = [e.history for e in examples]
        candidates = [e.candidates for e in examples]
        return scoring.score(self.spec, params, histories, candidates, self.config.chunk_tokens)

    def choose_engine(self, params: Params, sample: Sequence[Query]) -> str:
        """Settle `auto`, which takes int8 if that orders the sample as float32 does."""
        pays = sample and self.spec.encoder.width >= INT8_FROM_WIDTH
        if self.config.engine == "auto" and self.engine in ONNX_ENGINES and pays:
            self.engine = "onnx"
            exact = self.score(params, sample)
            self.engine = "onnx_int8"
            if agreement(exact, self.score(params, sample)) < MIN_AGREEMENT:
                self.engine = "onnx"
        return self.engine

    def release(self) -> None:
        """Free the ONNX scorer and the weights that it was written from."""
        self._started = None

    def warm(self, params: Params) -> None:
        if self.engine in ONNX_ENGINES:
            self._scorer(params)
        else:
            limits = self.frame.history_limit, self.frame.candidate_limit
            scoring.warm(self.spec, params, *limits, self.config.chunk_tokens)


def build(config: UnitrecConfig, backbone: Backbone, engine: str | None = None) -> Model:
    """Return the model that `model.architecture` names."""
    baseline = BASELINES.get(config.model.architecture)
    return baseline(config, backbone) if baseline else Recommender(config, backbone, engine)
