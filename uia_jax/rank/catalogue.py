"""The searchable items of a workdir. Each change makes a new generation, so none is half done."""

import dataclasses
import functools
from collections.abc import Collection

import numpy as np

from rankcore.data import schema, tables
from rankcore.data.schema import TRAIN
from rankcore.data.splits import pair_codes
from rankcore.errors import UserError
from rankcore.io import files, records
from rankcore.run.workdir import Workdir
from rankcore.signals import dense
from rankcore.signals.bm25 import Bm25
from uia_jax.data.dataset import Dataset
from uia_jax.model.encoder import Encoder


@dataclasses.dataclass(frozen=True)
class Catalogue:
    items: schema.Items
    vectors: np.ndarray
    bm25: Bm25
    popularity: np.ndarray  # From 0 to 1.
    origin: np.ndarray  # Each item's row when the model was trained, or -1.

    @functools.cached_property
    def index(self) -> dense.ExactIndex:
        return dense.ExactIndex(self.vectors)

    @functools.cached_property
    def rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.items.ids.to_pylist())}

    @functools.cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable")


def popularity(dataset: Dataset) -> np.ndarray:
    """The log of each item's training count, in which a user or an ESCI query counts once."""
    rows = np.flatnonzero(dataset.events.split == TRAIN)
    source = np.where(dataset.source[rows] >= 0, dataset.source[rows], -1 - rows)
    items = np.unique(pair_codes(source, dataset.events.item[rows])).astype(np.int32)
    logs = np.log1p(np.bincount(items, minlength=dataset.item_count), dtype=np.float32)
    return logs / max(logs.max(), 1)


def of_dataset(dataset: Dataset, vectors: np.ndarray, bm25: Bm25) -> Catalogue:
    return Catalogue(dataset.items, vectors, bm25, popularity(dataset), np.arange(len(vectors)))


def of_items(items: schema.Items, encoder: Encoder) -> Catalogue:
    texts = items.texts.to_pylist()
    vectors = encoder.items(encoder.tokenize(texts))
    unknown = np.zeros(len(texts), np.float32)
    return Catalogue(items, vectors, Bm25.build(texts), unknown, np.arange(len(texts)))


def changed(
    old: Catalogue, encoder: Encoder, upsert: schema.Items, remove: Collection[str]
) -> Catalogue:
    """Encodes only the texts that are new. A changed item keeps its row order and popularity."""
    for item in remove:
        if item not in old.rows:
            raise UserError(f"Cannot remove {item!r}: the catalogue has no such item.")
    before = dict(zip(old.rows, old.items.texts.to_pylist(), strict=True))
    given = dict(zip(upsert.ids.to_pylist(), upsert.texts.to_pylist(), strict=True))
    if both := given.keys() & set(remove):
        raise UserError(f"Item {min(both)!r} is both changed and removed. Do one or the other.")
    after = before | given
    for item in set(remove):
        del after[item]
    if not after:
        raise UserError("That would remove every item.")
    source = np.array([old.rows.get(item, -1) for item in after])
    stale = {
        row: text for row, (item, text) in enumerate(after.items()) if before.get(item) != text
    }
    vectors = old.vectors[source]
    vectors[list(stale)] = encoder.items(encoder.tokenize(list(stale.values())))
    return Catalogue(
        schema.Items(tables.strings(list(after)), tables.strings(list(after.values()))),
        vectors,
        Bm25.build(list(after.values())),
        np.where(source >= 0, old.popularity[source], 0).astype(np.float32),
        np.where(source >= 0, old.origin[source], -1),
    )


def save(workdir: Workdir, generation: int, catalogue: Catalogue) -> None:
    records.save(workdir / f"index/{generation}", catalogue)


def load(workdir: Workdir, generation: int) -> Catalogue:
    """Generation 0 is the catalogue of the run, on which `evaluate` scores."""
    return records.load(workdir / f"index/{generation}", Catalogue)


def publish(workdir: Workdir, catalogue: Catalogue) -> None:
    serving = workdir.serving
    previous = serving["generation"]
    save(workdir, previous + 1, catalogue)
    files.write_json(workdir / "serving.json", serving | {"generation": previous + 1})
    if previous:
        files.remove(workdir / f"index/{previous}")
