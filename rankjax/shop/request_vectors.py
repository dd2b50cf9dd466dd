"""The vectors of a log's requests, which a run stores so that no text is encoded twice."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from rankcore.data import tables
from rankcore.io import records
from rankcore.retrieval.retriever import TextEncoder
from rankcore.run.workdir import Workdir

STAGE = "request_vectors"


def digests(texts: Iterable[str]) -> pa.Array:
    """Return the names under which texts are stored, since a search may be personal."""
    encoded = (text.encode(errors="surrogatepass") for text in texts)
    return tables.strings([hashlib.blake2b(each, digest_size=16).hexdigest() for each in encoded])


@dataclasses.dataclass(frozen=True)
class RequestVectors:
    """A shop's encoder reads no task, so a text has one vector."""

    encoder: str  # Equal only for encoders that give the same vectors.
    names: pa.Array  # The texts' `digests`.
    vectors: np.ndarray

    @classmethod
    def stored(cls, workdir: Workdir | None) -> Self | None:
        if workdir is None or not records.sound(workdir / STAGE):
            return None
        return records.load(workdir / STAGE, cls)


@dataclasses.dataclass(frozen=True)
class Remembering:
    """An encoder that looks the stored requests up, and encodes the others."""

    encoder: TextEncoder
    known: RequestVectors

    @property
    def width(self) -> int:
        return self.encoder.width

    def item_texts(self, texts: list[str]) -> np.ndarray:
        return self.encoder.item_texts(texts)

    def request_texts(self, asked: Sequence[tuple[int, str]]) -> np.ndarray:
        rows = tables.positions(digests(text for _, text in asked), self.known.names)
        vectors = np.empty((len(asked), self.width), np.float32)
        vectors[rows >= 0] = self.known.vectors[rows[rows >= 0]]
        if new := np.flatnonzero(rows < 0).tolist():
            vectors[new] = self.encoder.request_texts([asked[at] for at in new])
        return vectors

    def token_count(self, texts: list[str]) -> int:
        return self.encoder.token_count(texts)

    def warm(self) -> None:
        self.encoder.warm()


def remembering(encoder: TextEncoder, workdir: Workdir) -> TextEncoder:
    """Return the encoder for a workdir's own queries. An earlier release has stored none."""
    known = RequestVectors.stored(workdir)
    return Remembering(encoder, known) if known else encoder
