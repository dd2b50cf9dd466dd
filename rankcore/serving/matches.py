"""Tells the items that fit a search from those that are merely the nearest to it.

The items that have every word fit. If there are none, an item fits whose vector is near enough,
so that a synonym can match. How near that is depends on the encoder and on the items' texts, so
it is measured, with searches that are cut from those texts.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from rankcore.data.tasks import Task
from rankcore.retrieval import patches
from rankcore.retrieval.blend import Weights
from rankcore.retrieval.bm25 import Bm25, Reading
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.memo import lazy
from rankcore.retrieval.requests import NO_ROWS, Request
from rankcore.retrieval.retriever import Retrieved, Retriever, TextEncoder

PROBES = 512  # The searches that are cut from the texts.
PROBE_WORDS, LEAST_LETTERS = 2, 3  # The words in each, and the letters in each word.
ERRORS = 0.1  # The share of them that may fall on the wrong side of the bar.
MARGIN = 0.25  # Of the way from chance to a good search. Synonyms lie between the two.
NEAREST = 64  # The items that may fit by their vectors.


def _cosines(dense: Dense, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    items = dense.vectors[rows]
    lengths = np.linalg.norm(items, axis=1) * np.linalg.norm(vector)
    return items @ vector / np.maximum(lengths, 1e-12)


def _probe(text: str, place: float) -> str:
    """Cut some neighbouring words from a text, at a `place` between 0 and 1."""
    cut = [word for word in text.split() if word.isalpha() and len(word) >= LEAST_LETTERS]
    first = int(place * max(1, len(cut) - PROBE_WORDS + 1))
    return " ".join(cut[first : first + PROBE_WORDS]) or text


def _best_cosines(dense: Dense, requests: Sequence[Request]) -> np.ndarray:
    found = zip(dense.propose(requests, 1), requests, strict=True)
    return np.concatenate([_cosines(dense, best.rows, request.vector) for best, request in found])


def _measured(retriever: Retriever, texts: Any) -> float:
    """Return the bar: a little above what chance reaches, but within a good search's reach."""
    rng, dense, keywords = np.random.default_rng(0), retriever.catalogue.dense, retriever.keywords
    drawn = texts.take(rng.integers(len(texts), size=PROBES)).to_pylist()
    asked = [(Task.SEARCH, _probe(text, rng.random())) for text in drawn]
    vectors = retriever.encoder.request_texts(asked)
    probes = [Request(*each, vector=vector) for each, vector in zip(asked, vectors, strict=True)]
    sold = float(np.quantile(_best_cosines(dense, probes), ERRORS))

    def unsold(probe: Request) -> Request:
        """Ask as if the shop had nothing with any of the words."""
        holders = map(keywords.holders, keywords.terms_of(probe.text))
        return probe._replace(barred=np.concatenate([NO_ROWS, *holders]))

    chance = _best_cosines(dense, list(map(unsold, probes)))
    reached = float(np.quantile(chance, 1 - ERRORS)) if len(chance) else sold
    return min(sold, reached + MARGIN * (sold - reached))


@dataclasses.dataclass
class _Calibration:
    """Holds the bar for as long as the encoder and the stored texts stay, through any updates."""

    encoder: TextEncoder
    texts: Any
    bar: float | None = None


def bar(retriever: Retriever) -> float:
    """Return the cosine from which an item fits. It is measured when it is first needed."""
    catalogue = retriever.catalogue
    known = catalogue.memo(_Calibration, retriever.encoder, patches.base(catalogue.items.texts))
    if known.bar is None:
        known.bar = _measured(retriever, known.texts)
    return known.bar


@dataclasses.dataclass(frozen=True)
class Matches:
    """The items that fit a request which has been ranked. Who asks does not change them."""

    retriever: Retriever
    found: Retrieved

    @property
    def _request(self) -> Request:
        return self.found.rounds[0].request

    @lazy
    def _reading(self) -> Reading:
        return self.retriever.reading(self._request.text)

    @lazy
    def _vector(self) -> np.ndarray:
        if self._request.personal:
            return self.retriever.embed([Request(Task.SEARCH, self._request.text)])[0]
        return self._request.vector

    def _by_words(self, request: Request) -> np.ndarray:
        return self._reading.rows[request.permits(self._reading.rows)]

    def _by_vector(self, rows: np.ndarray) -> np.ndarray:
        cosines = _cosines(self.retriever.catalogue.dense, rows, self._vector)
        return rows[cosines >= bar(self.retriever)]

    def _nearest(self, request: Request) -> np.ndarray:
        asked = request._replace(vector=self._vector)
        return next(self.retriever.catalogue.dense.propose([asked], NEAREST)).rows

    def wording(self) -> str:
        """Return the request's text. That of a search is in the catalogue's words."""
        return self._reading.text if self._request.task == Task.SEARCH else self._request.text

    def is_near(self, row: int) -> bool:
        """Return whether an item fits the search by its vector."""
        return len(self._by_vector(np.array([row]))) > 0

    def any(self) -> bool:
        """Return whether an item that the search permits fits it."""
        request, candidates = self._request, self.found.rounds[0]
        if len(self._by_words(request)):
            return True
        if Dense.name not in candidates.scores or request.personal:
            return len(self._by_vector(self._nearest(request))) > 0
        if not candidates.proposed:  # They were pruned, and only the results are sure to be left.
            if len(self._by_vector(self.found.ranking.rows)):
                return True
            (candidates,) = self.retriever.candidates([request])
        return len(self._by_vector(candidates.rows)) > 0

    def rows(self, request: Request) -> np.ndarray:
        """Return the matches under another filter. Only a search rules out any other items."""
        request = self.retriever.confined(request)
        if request.task != Task.SEARCH:
            rows = np.arange(len(self.retriever.catalogue.origin))
            return rows[request.permits(rows)]
        worded = self._by_words(request)
        return worded if len(worded) else self._by_vector(self._nearest(request))

    def corrected(self) -> str | None:
        """Return the mended search, if it had mistakes and keywords have a say in its ranking."""
        blend = self.found.blend
        deaf = isinstance(blend, Weights) and Bm25.name not in blend.by_signal
        return None if deaf else self._reading.corrected
