"""The vectors of towers that are not being trained: each text is encoded once."""

import dataclasses

import numpy as np
import pyarrow as pa

from rankcore.data import tables
from rankcore.data.dataset import Dataset
from rankcore.data.ragged import Ragged
from rankcore.io import files, records
from rankcore.runtime import progress
from uia_jax.model.encoder import Encoder


@dataclasses.dataclass(frozen=True)
class Stored:
    """Items' vectors, kept for a resumed run, a study's other rows and next week's run."""

    encoder: str  # Equal only for encoders that give the same vectors.
    texts: pa.Array
    vectors: np.ndarray


def item_vectors(
    dataset: Dataset,
    encoder: Encoder,
    identity: str,
    folder: files.Path,
    earlier: files.Path | None,
) -> np.ndarray:
    """Return the vectors in `folder`, making them if need be.

    Those that `earlier` has for the same texts are reused.
    """
    if records.sound(folder) and (stored := records.load(folder, Stored)).encoder == identity:
        return stored.vectors
    texts, rows = dataset.items.texts, np.full(dataset.item_count, -1)
    vectors = np.empty((dataset.item_count, encoder.towers.width), np.float32)
    if earlier:
        if records.sound(earlier) and (stored := records.load(earlier, Stored)).encoder == identity:
            rows = tables.positions(texts, stored.texts)
            vectors[rows >= 0] = stored.vectors[rows[rows >= 0]]
        progress.say(f"Reusing the vectors of {(rows >= 0).sum():,} texts from {earlier.parent}.")
    new = np.flatnonzero(rows < 0)
    vectors[new] = encoder.items(Ragged.of([dataset.tokens[row] for row in new.tolist()]))
    records.save(folder, Stored(identity, texts, vectors))
    return vectors


class Frozen:
    """The vectors of a data set's items and requests under towers that do not change."""

    def __init__(self, dataset: Dataset, encoder: Encoder, items: np.ndarray) -> None:
        """Take the vectors `items` that `encoder` made, which has neither heads nor task labels."""
        self._tokens, self._encoder, self.items = dataset.tokens, encoder, items
        self._requests = np.empty((len(dataset.tokens), items.shape[1]), np.float32)
        self._encoded = np.zeros(len(dataset.tokens), bool)
        # Prompts, another limit or another tower would all show on the longest text.
        longest = self._tokens[int(self._tokens.lengths[: len(items)].argmax())]
        if np.array_equal(encoder.requests([longest], [0]), encoder.items(Ragged.of([longest]))):
            self.learn(np.arange(len(items)), items)

    def learn(self, entities: np.ndarray, vectors: np.ndarray) -> None:
        """Take these as the entities' vectors as requests, which then need no encoding."""
        self._requests[entities], self._encoded[entities] = vectors, True

    def requests(self, entities: np.ndarray) -> np.ndarray:
        """Return the entities' vectors as requests, encoding those that are new."""
        new = np.unique(entities[~self._encoded[entities]])
        for block in progress.blocks(len(new), self._encoder.block, "Encoding requests"):
            tokens = [self._tokens[entity] for entity in new[block]]
            self._requests[new[block]] = self._encoder.requests(tokens, [0] * len(tokens))
        self._encoded[new] = True
        return self._requests[entities]
