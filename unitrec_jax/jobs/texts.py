"""Trains and scores the models that read texts: UniTRec and its baselines."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rankcore.run.weights import WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress, rehearsal
from rankcore.runtime.devices import Params
from rankcore.text import packing
from rankcore.train import loop, precision
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.corpus import Corpus, Impressions
from unitrec_jax.evaluation import judging
from unitrec_jax.jobs import stages
from unitrec_jax.model.baselines.bi_encoder import BiEncoder
from unitrec_jax.model.queries import Query, Scores
from unitrec_jax.model.recommender import Recommender
from unitrec_jax.rank import fusion, similarity
from unitrec_jax.rank.texts import Asked, Heads
from unitrec_jax.train.sampling import Examples

TOKENS_PER_QUERY = 32  # Sizes a block of queries: 32 on a CPU, about a thousand on an accelerator.
SAMPLE_QUERIES, SAMPLE_CANDIDATES = 6, 20
WHOLE = WeightsId.of("whole")  # The name of the trained weights together with the frozen ones.

Scoring = Callable[[Impressions, Sequence[int], Sequence[np.ndarray]], list[Scores]]


class _Run:
    """A text model with its corpus, for training it and weighing its scores."""

    def __init__(
        self, config: UnitrecConfig, workdir: Workdir, corpus: Corpus, engine: str | None = None
    ) -> None:
        self.config, self.corpus, self.heads = config, corpus, Heads(config, workdir, engine)
        self.model, self.valid = self.heads.model, judging.Judge(config, corpus, "valid")
        tokens = devices.inference_tokens(config.chunk_tokens) * devices.count()
        self._block = max(1, tokens // TOKENS_PER_QUERY)
        self._kept: dict[tuple[int, ...], dict[tuple[int, int], Scores]] = {}
        if isinstance(model := self.model, BiEncoder) and model.frozen:
            encode = functools.cache(model.pretrained_items)
            stored = stages.item_vectors(
                config, workdir, corpus, model.spec.pooling, lambda texts: encode()(texts)
            )
            model.remember(corpus.tokens, stored)

    def _asked(
        self, split: Impressions, rows: Sequence[int], pools: Sequence[np.ndarray]
    ) -> list[Asked]:
        @functools.lru_cache(1)  # Rows that rank the whole catalogue share one list.
        def read(entries: tuple[int, ...]) -> tuple[list[np.ndarray], list[str]]:
            texts = list(map(self.corpus.text, entries)) if self.heads.similarity else []
            return [self.corpus.tokens[entry] for entry in entries], texts

        pasts = [read(tuple(split.histories[row].tolist())) for row in rows]
        offers = [read(tuple(pool.tolist())) for pool in pools]
        return [Asked(Query(a[0], b[0]), a[1], b[1]) for a, b in zip(pasts, offers, strict=True)]

    def choose_engine(self, params: Params) -> str | None:
        """Settle `auto` on the first queries of `valid`, and forget another engine's scores."""
        if not isinstance(self.model, Recommender):
            return None
        rows, before = self.valid.rows[:SAMPLE_QUERIES], self.model.engine
        pools = [self.valid.candidates(row)[:SAMPLE_CANDIDATES] for row in rows]
        sample = [each.query for each in self._asked(self.valid.split, rows, pools)]
        if self.model.choose_engine(params, sample) != before:
            self._kept.clear()
        return self.model.engine

    def _release(self) -> None:
        """Free what scoring holds, which training would make stale."""
        if isinstance(self.model, Recommender):
            self.model.release()

    def _scores(self, params: Params, asked: Sequence[Asked]) -> list[Scores]:
        def stand_in(each: Asked, other: Scores) -> Scores:
            count = len(each.query.candidates)
            return Scores(*(None if part is None else np.resize(part, count) for part in other))

        def candidates(some: Sequence[Asked]) -> int:
            return sum(len(each.query.candidates) for each in some)

        score = functools.partial(self.heads, params)
        return rehearsal.sampled("scoring", score, asked, candidates, stand_in)

    def scoring(self, params: Params) -> Scoring:
        """Return a function from impressions to their scores.

        Those that are weighed are kept, since fitting and reporting read them again.
        """
        if not self.config.weighs:
            return lambda *rows: self._scores(params, self._asked(*rows))
        kept = self._kept.setdefault(tuple(devices.checksum(params)), {})

        def score(split: Impressions, rows: Sequence[int], pools: Sequence[Any]) -> list[Scores]:
            keys = [(id(split), row) for row in rows]
            if not all(key in kept for key in keys):
                scores = self._scores(params, self._asked(split, rows, pools))
                kept.update(zip(keys, scores, strict=True))
            return [kept[key] for key in keys]

        return score

    def fit(self, scoring: Scoring) -> fusion.Weights:
        valid, queries, clicks = self.valid, [], []
        if not (self.config.weighs and valid.rows):
            return {}
        for part in progress.blocks(len(valid.rows), self._block, "Scoring the valid candidates"):
            rows = valid.rows[part]
            scored = scoring(valid.split, rows, [valid.candidates(row) for row in rows])
            for row, scores in zip(rows, scored, strict=True):
                ranked = np.delete(np.arange(len(valid.candidates(row))), valid.barred(row))
                queries.append({name: s[ranked] for name, s in fusion.present(scores).items()})
                clicks.append(np.searchsorted(ranked, valid.positives(row)))
        return fusion.fit(queries, clicks)

    def scorer(self, scoring: Scoring, weights: fusion.Weights) -> judging.Scorer:
        method = self.config.model.fusion
        return judging.Scorer(
            lambda *rows: [fusion.fuse(each, method, weights) for each in scoring(*rows)],
            self._block,
        )

    def reported(self, params: Params, serving: dict[str, Any]) -> judging.Scorer:
        """Return the served scorer, with what each side gives alone as its parts."""
        scoring = self.scoring(params)
        whole = self.scorer(scoring, serving.get("fusion", {}))
        if not self.heads.similarity:
            return whole
        alone = self.scorer(scoring, serving["fusion_of_two"] | {"similarity": 0})
        near = self.scorer(scoring, {"discriminative": 0, "perplexity": 0})
        return whole._replace(parts={"Without similarity": alone, "Similarity alone": near})

    def weigh(self, params: Params) -> dict[str, fusion.Weights]:
        scoring = self.scoring(params)

        def two(*rows: Any) -> list[Scores]:
            return [each._replace(similarity=None) for each in scoring(*rows)]

        if not self.heads.similarity:
            return {"fusion": self.fit(scoring)}
        return {"fusion": self.fit(scoring) or fusion.UNFITTED, "fusion_of_two": self.fit(two)}

    def objective(self, workdir: Workdir, initial: Params) -> loop.Objective:
        examples = Examples(self.corpus, self.config)
        recipe = self.model.recipe([examples(step) for step in range(packing.SAMPLE_BATCHES)])
        frozen = devices.replicate({name: initial[name] for name in self.model.frozen})
        self.choose_engine(initial)
        self._release()

        def validate(params: Params) -> float:
            scoring = self.scoring(frozen | params)
            outcomes = self.valid.rank(self.scorer(scoring, self.fit(scoring)))
            self._release()
            return judging.selection_score(self.valid.measure(outcomes))

        return loop.Objective(
            {name: part for name, part in initial.items() if name not in frozen},
            lambda params, piece, frozen: recipe.loss(frozen | params, piece),
            lambda step: recipe.pack(examples(step), step),
            examples.order.steps_per_epoch,
            recipe.forward_flops,
            validate if self.valid.rows else None,
            (frozen,),
            recipe.groups,
            bfloat16=precision.in_bfloat16(workdir, self.config.precision, recipe.forward_flops),
        )


def train(config: UnitrecConfig, workdir: Workdir, corpus: Corpus) -> judging.Scorer:
    """Train the model, weigh its scores on `valid`, serve it, and return its scorer."""
    if similarity.wanted(config) and not similarity.held(workdir.path):
        similarity.add(config, corpus, workdir.path)
    run = _Run(config, workdir, corpus)
    initial = run.model.initial_params
    name = trained = stages.train(
        config, workdir, initial, lambda: run.objective(workdir, initial())
    )
    params = workdir.weights.load(name)
    if any(part not in params for part in run.model.frozen):
        name, params = WHOLE, initial() | params
        workdir.weights.save(name, params)
    params = devices.replicate(params)
    engine = run.choose_engine(params)
    stages.serve(workdir, name, f"weights {trained}", engine=engine, **run.weigh(params))
    return run.reported(params, workdir.serving)


def scorer(config: UnitrecConfig, workdir: Workdir, corpus: Corpus) -> judging.Scorer:
    """Return the scorer of a finished workdir's model."""
    params = devices.replicate(workdir.served_params())
    run = _Run(config, workdir, corpus, workdir.serving.get("engine"))
    return run.reported(params, workdir.serving)
