"""A third score beside UniTRec's two: how near a sentence encoder puts a candidate to the history.

BART has to learn from the log what makes two texts alike, which a sentence encoder knows already.
"""

from collections.abc import Sequence

import numpy as np

from rankcore.errors import UserError
from rankcore.io import files, records
from rankcore.nn import encoders
from rankcore.run.workdir import Workdir
from rankcore.runtime.devices import Params
from rankcore.text import backbone as backbones
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data.corpus import Corpus
from unitrec_jax.model import sentences

FOLDER = "similarity"
CENTRE_SAMPLE = 512
TURNS = 50
SHARPNESS, DECAY = 5.0, 0.8  # Of the soft maximum, and of a turn's weight with each later one.
CACHED_TEXTS = 2**16


def _store(folder: files.Path, backbone: backbones.Backbone, params: Params) -> None:
    own = Workdir(folder / FOLDER)
    own.weights.save(sentences.WEIGHTS, params)
    records.save(own / "backbone", backbone)


def held(folder: files.Path) -> bool:
    """Return whether a workdir or an export has the encoder."""
    return records.holds(folder / FOLDER / "backbone")


def wanted(config: UnitrecConfig) -> bool:
    """Return whether a run with this config ranks with the score."""
    return config.weighs and config.model.similarity


def fetch(config: UnitrecConfig) -> backbones.Backbone:
    """Download the encoder and its weights, or say how to do without."""
    source = config.model.embedding_backbone
    try:
        backbone = backbones.fetch(source, encoders.FAMILIES)
        backbones.weights_folder(source)
    except UserError as error:
        raise UserError(
            f"The similarity score needs a sentence encoder, model.embedding_backbone. {error} "
            "To train without that score, pass --config.model.similarity=false."
        ) from None
    return backbone


def add(config: UnitrecConfig, corpus: Corpus, folder: files.Path) -> None:
    """Put the encoder into a workdir, with the mean vector of a sample of the catalogue."""
    backbone = fetch(config)
    params = sentences.pretrained_params(config, backbone)
    sample = np.random.default_rng(0).permutation(len(corpus.entries))[:CENTRE_SAMPLE]
    vectors = sentences.Encoder(config, backbone, params)([corpus.text(e) for e in sample])
    _store(folder, backbone, {"encoder": params, "centre": sentences.unit(vectors).mean(0)})


def copy(source: files.Path, target: files.Path) -> None:
    """Copy the encoder between a workdir and an export."""
    own = Workdir(source / FOLDER)
    _store(target, own.backbone, own.weights.load(sentences.WEIGHTS))


def nearness(turns: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return a soft maximum of each candidate's cosines with the turns, favouring recent ones.

    A shopper has several interests, and the mean of the turns lies near none of them.
    """
    if not len(turns):
        return np.zeros(len(candidates))
    weights = DECAY ** np.arange(len(turns))[::-1]
    return np.log(np.exp(SHARPNESS * candidates @ turns.T) @ (weights / weights.sum()))


class Similarity:
    """Scores candidates by their nearness to a history, under a workdir's stored encoder."""

    def __init__(self, config: UnitrecConfig, folder: files.Path) -> None:
        own = Workdir(folder / FOLDER)
        params = own.weights.load(sentences.WEIGHTS)
        self.encoder = sentences.Encoder(config, own.backbone, params["encoder"])
        self._centre = params["centre"]  # What all of the catalogue shares tells nothing apart.
        self._cache: dict[str, np.ndarray] = {}

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        cache = self._cache  # Another thread may replace it meanwhile.
        if len(cache) > max(CACHED_TEXTS, 2 * len(texts)):
            cache = self._cache = {}
        if new := [text for text in dict.fromkeys(texts) if text not in cache]:
            centred = sentences.unit(sentences.unit(self.encoder(new)) - self._centre)
            cache.update(zip(new, centred, strict=True))
        return np.array([cache[text] for text in texts]).reshape(-1, len(self._centre))

    def __call__(self, history: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
        turns = history[-TURNS:]
        return nearness(*np.split(self._vectors([*turns, *candidates]), [len(turns)]))
