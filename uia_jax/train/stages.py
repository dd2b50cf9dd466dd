"""A UIA run's stages after preparation: mine, train, choose what to serve, personalize."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore import config as configs
from rankcore.data.schema import TASKS, VALID
from rankcore.nn import encoders
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.runtime.devices import Params
from rankcore.signals.bm25 import Bm25
from rankcore.text import backbone
from rankcore.train import loop, steps
from uia_jax.config import UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.evaluation import protocol
from uia_jax.model.encoder import Encoder
from uia_jax.model.towers import NO_LABEL, Towers
from uia_jax.rank import blending, catalogue
from uia_jax.rank.retrieval import Personal, Retriever
from uia_jax.serve import serving
from uia_jax.train import negatives, personal_training
from uia_jax.train.batches import Batches

UNTUNED = "untuned"


class Stages:
    def __init__(self, config: UiaConfig, workdir: Workdir, dataset: Dataset) -> None:
        self.config, self.workdir, self.dataset = config, workdir, dataset
        self.towers = Towers.from_config(config, workdir.backbone)
        self.validation = protocol.judged(
            dataset, config, VALID, config.evaluation.max_validation_requests
        )
        self._indexed: tuple[list[int], catalogue.Catalogue] | None = None

    @functools.cached_property
    def bm25(self) -> Bm25:
        progress.say(f"Building BM25 over {self.dataset.item_count:,} items.")
        return Bm25.build(self.dataset.items.texts.to_pylist())

    def weights(self, name: str) -> Params:
        if name != UNTUNED:
            return self.workdir.load_weights(name)
        source = self.config.model.backbone
        return self.towers.from_one(
            encoders.pretrained_params(self.towers.spec, backbone.weights(source), source)
        )

    def retriever(self, params: Params, config: UiaConfig | None = None) -> Retriever:
        """Validation, mining and serving often meet the same weights, and index them once."""
        encoder = Encoder(config or self.config, self.workdir.backbone, params)
        checksum = devices.checksum(params["item"])
        if self._indexed is None or self._indexed[0] != checksum:
            self._indexed = None  # Frees the old vectors first.
            vectors = encoder.items(self.dataset.tokens, self.dataset.item_count)
            self._indexed = checksum, catalogue.of_dataset(self.dataset, vectors, self.bm25)
        return Retriever(encoder, self._indexed[1])

    def key(self, *unused: str) -> Any:
        """The data and the settings, but for those that begin with one of `unused`."""
        unused = ("serve", "phases", "personalization.", "data.split", *unused)
        settings = {
            k: v for k, v in configs.experiment(self.config).items() if not k.startswith(unused)
        }
        return [
            self.workdir.record["data"],
            self.dataset.split_by,
            self.config.data.split_seed,
            settings,
        ]

    def triples(self, phase: int, start: Params) -> negatives.Triples:
        config, dataset = self.config, self.dataset
        miner = functools.cache(lambda: self.retriever(devices.replicate(start)))

        def retrieve(task: int, requests: np.ndarray) -> Sequence[np.ndarray]:
            if phase == 1:
                return self.bm25.search(
                    dataset.texts.take(requests).to_pylist(), config.negatives.depth
                )
            label = task if config.negatives.mine_with_label else NO_LABEL
            vectors = miner().encoder.requests(
                [dataset.tokens[r] for r in requests], [label] * len(requests)
            )
            return list(miner().catalogue.index.search(vectors, config.negatives.depth)[1])

        model_free = ("model.", "train.", "evaluation.", "data.tasks", "data.similar_share")
        key, parts = self.key(*model_free) if phase == 1 else self.key(), []
        for name in config.data.tasks:
            with self.workdir.shared(f"negatives/phase{phase}/{name}", key) as folder:
                parts.append(
                    negatives.task_triples(
                        dataset, config, phase, TASKS.index(name), retrieve, folder
                    )
                )
        return negatives.Triples.joined(parts)

    def objective(self, phase: int, start: str) -> loop.Objective:
        params = self.weights(start)
        triples = self.triples(phase, params)
        steps.check_batch(self.config.train, len(triples.task))
        tokenizer = self.workdir.backbone.tokenizer
        batches = Batches(self.config, self.towers, tokenizer, self.dataset, triples, phase)

        def validate(params: Params) -> float:
            return protocol.validation_score(self.retriever(params), self.validation)

        return loop.Objective(
            params,
            functools.partial(self.towers.loss, chunk_rows=batches.packer.chunk_rows),
            batches,
            batches.order.steps_per_epoch,
            batches.packer.typical_tokens * self.towers.spec.flops_per_token,
            validate if self.validation else None,
        )

    def train(self) -> list[str]:
        """The names of the weights that each phase kept, after the untuned ones."""
        names, train = [UNTUNED], self.config.train
        for phase in range(1, self.config.phases + 1) if train.max_steps != 0 else ():
            objective = functools.partial(self.objective, phase, names[-1])
            names.append(loop.train(self.workdir, phase, train, objective, self.key()))
        return names

    def open(self, name: str) -> Retriever:
        config = serving.unlabelled(self.config) if name == UNTUNED else self.config
        return self.retriever(devices.replicate(self.weights(name)), config)

    def blended(self, retriever: Retriever, name: str) -> tuple[float, Retriever, dict[str, float]]:
        """With fitted blends: the validation score, the retriever, and its parts' scores."""
        blends, rows = dict(retriever.blends), []
        for queries in self.validation:
            found = list(retriever.candidates(queries.requests))
            blend, score = blending.fit(found, queries.relevant)
            blends[queries.task, retriever.personal is not None] = blend
            alone = (
                blending.quality(b, found, queries.relevant)
                for b in (blending.TOWERS_ALONE, blending.BM25_ALONE)
            )
            rows.append([score, *alone])
        score, towers, bm25 = np.mean(rows, axis=0).tolist()
        progress.say(
            f"nDCG@10 on valid: {name} {towers:.4f} alone, {score:.4f} blended; BM25 {bm25:.4f}."
        )
        return score, dataclasses.replace(retriever, blends=blends), {name: towers, "BM25": bm25}

    def choose(self, names: Sequence[str]) -> tuple[str, Retriever]:
        """The weights to serve. With `serve=best`, validation picks them and their blends."""
        if not self.config.serves_best:
            return names[-1], self.open(names[-1])
        if not self.validation:
            progress.say(
                "There are no `valid` events to choose by, so the last weights serve alone."
            )
            return names[-1], self.open(names[-1])
        best, alone = None, dict[str, float]()
        for name in reversed(names):
            score, retriever, parts = self.blended(self.open(name), name)
            alone |= parts
            if best is None or score >= best[0]:
                best = score, name, retriever
        assert best
        for rival, title in [(UNTUNED, "the untuned backbone"), ("BM25", "BM25")]:
            if names[1:] and max(alone[name] for name in names[1:]) <= alone[rival]:
                progress.say(
                    f"Training did not beat {title} on valid; serving what did best there."
                )
        return best[1], best[2]

    def personalize(self, plain: Retriever) -> tuple[dict[str, str], Retriever]:
        train = personal_training.train_config(self.config)
        objective = functools.partial(
            personal_training.objective, plain, self.dataset, self.validation
        )
        key = configs.experiment(self.config), self.key()
        name = loop.train(self.workdir, personal_training.PHASE, train, objective, key)
        spec = personal_training.spec_for(plain, self.dataset)
        personal = dataclasses.replace(
            plain, personal=Personal(spec, devices.replicate(self.weights(name)))
        )
        if self.config.serves_best and self.validation:
            personal = self.blended(personal, "personalized")[1]
        return {"personal": name}, personal

    def run(self) -> None:
        name, retriever = self.choose(self.train())
        if name == UNTUNED:
            self.workdir.save_weights(name, retriever.encoder.params)
        weights = {"towers": name}
        if (
            self.config.personalization.enabled
            and personal_training.train_config(self.config).max_steps != 0
        ):
            extra, retriever = self.personalize(retriever)
            weights |= extra
        blends = [
            f"{TASKS[task]}{' (personal)' if personal else ''}: {blend}"
            for (task, personal), blend in retriever.blends.items()
        ]
        description = "; ".join([f"weights {' and '.join(weights.values())}", *blends])
        progress.say(f"Serving {description}.")
        serving.save(self.workdir, retriever, weights, description)
