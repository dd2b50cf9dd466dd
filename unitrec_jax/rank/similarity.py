"""A third score beside UniTRec's two: a sentence encoder's cosine with the history.

BART has to learn from the log what makes two texts alike, which a sentence encoder knows already.
"""

from collections.abc import Sequence

import numpy as np

from rankcore import config as configs
from rankcore.errors import UserError
from rankcore.io import files, records
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices, progress
from rankcore.text import backbone as backbones
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.model.baselines.embedding import Embedding
from unitrec_jax.model.queries import Query

FOLDER, WEIGHTS = "similarity", "encoder"


def _settings(config: UnitrecConfig) -> UnitrecConfig:
    return configs.override(config, {"model.architecture": "embedding", "baseline.residual": False})


def _store(folder: files.Path, backbone: backbones.Backbone, params: devices.Params) -> None:
    own = Workdir(folder / FOLDER)
    own.save_weights(WEIGHTS, params)
    records.save(own / "backbone", backbone)


def held(folder: files.Path) -> bool:
    return records.holds(folder / FOLDER / "backbone")


def add(config: UnitrecConfig, folder: files.Path) -> None:
    """Puts the encoder into a workdir. UniTRec works without it, so a run goes on if need be."""
    config = _settings(config)
    try:
        backbone = backbones.fetch(config.backbone, ("bert", "roberta"))
        params = Embedding(config, backbone).initial_params()
    except UserError:
        progress.say(
            f"UniTRec ranks without its similarity score: {config.backbone} cannot be loaded as a "
            "BERT or RoBERTa encoder. --config.model.embedding_backbone names another."
        )
    else:
        _store(folder, backbone, params)


def copy(source: files.Path, target: files.Path) -> None:
    own = Workdir(source / FOLDER)
    _store(target, own.backbone, own.load_weights(WEIGHTS))


class Similarity:
    def __init__(self, config: UnitrecConfig, folder: files.Path) -> None:
        own = Workdir(folder / FOLDER)
        self._model = Embedding(_settings(config), own.backbone)
        self._params = devices.replicate(own.load_weights(WEIGHTS))

    def _tokens(self, texts: Sequence[str]) -> list[np.ndarray]:
        tokenizer, limit = self._model.tokenizer, self._model.longest
        return [np.append(ids, tokenizer.end) for ids in tokenizer(texts, limit)]

    def __call__(self, pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> list[np.ndarray]:
        """For each history and its candidates."""
        queries = [
            Query(self._tokens(history), self._tokens(offered)) for history, offered in pairs
        ]
        return [each.discriminative for each in self._model.score(self._params, queries)]  # type: ignore[misc]

    def warm(self) -> None:
        self._model.warm(self._params)
