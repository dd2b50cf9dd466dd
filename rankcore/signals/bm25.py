"""BM25 with Pyserini's defaults: k1 0.9, b 0.4, English stop words and stemming."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import scipy.sparse

from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.ragged import Ragged
from rankcore.signals.base import Change, Evidence, Proposal, among, top
from rankcore.signals.requests import NO_ROWS, Request


@functools.cache
def _bm25s() -> Any:
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.NOTSET)  # Its import turns debug messages on.
    return bm25s


def _analyse(texts: Sequence[str]) -> Any:
    import Stemmer

    stemmer = Stemmer.Stemmer("english")
    return _bm25s().tokenize(list(texts), stopwords="en", stemmer=stemmer, show_progress=False)


@dataclasses.dataclass(frozen=True)
class Bm25:
    """The weight of each term in each item that has it."""

    name: ClassVar[str] = "bm25"

    terms: pa.Array
    postings: Ragged
    weights: np.ndarray
    size: int

    @classmethod
    def build(
        cls,
        texts: Sequence[str],
        settings: Keywords | None = None,
        ids: Sequence[str] | pa.Array | None = None,
    ) -> Self:
        analysed = _analyse(texts)
        terms = sorted(analysed.vocab, key=analysed.vocab.get)
        if not any(analysed.ids):
            return cls(tables.strings([]), Ragged.of([]), np.zeros(0, np.float32), len(texts))
        index = _bm25s().BM25(k1=0.9, b=0.4)
        index.index(analysed, create_empty_token=False, show_progress=False)
        # bm25s numbers stems in set order, which would reorder sums from one process to the next.
        order = np.argsort(np.array(terms, object))
        stored = index.scores["data"], index.scores["indices"], index.scores["indptr"]
        matrix = scipy.sparse.csr_array(stored, shape=(len(terms), len(texts)))[order]
        postings = Ragged(matrix.indices, matrix.indptr)
        return cls(tables.strings(sorted(terms)), postings, matrix.data, len(texts))

    @functools.cached_property
    def _term_rows(self) -> dict[str, int]:
        return {term: row for row, term in enumerate(self.terms.to_pylist())}

    def matches(self, queries: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each query, the items that share a term with it and their scores."""
        analysed = _analyse(queries)
        rows = {number: self._term_rows.get(term, -1) for term, number in analysed.vocab.items()}
        offsets = self.postings.offsets
        for query in analysed.ids:
            # Dense, since a sparse product's scattered writes miss the cache on a large catalogue.
            scores = np.zeros(self.size, np.float32)
            for row in (rows[term] for term in query if rows[term] >= 0):
                span = slice(offsets[row], offsets[row + 1])
                np.add.at(scores, self.postings.values[span], self.weights[span])
            items = np.flatnonzero(scores > 0)
            yield items, scores[items]

    def search(self, queries: Sequence[str], k: int) -> list[np.ndarray]:
        """The best items of each query; fewer than `k` where fewer match."""
        return [items[top(items, scores, k)] for items, scores in self.matches(queries)]

    def named(self, text: str) -> np.ndarray:
        """The rows of the items that a search names outright, best first."""
        return NO_ROWS

    def corrected(self, text: str) -> str:
        """A search with its misspelt words mended."""
        return text

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        return cls.build(evidence.items.texts.to_pylist())

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        """Scores are shares of the request's best, so that they compare between requests."""
        matches = self.matches([request.text for request in requests])
        for request, (items, scores) in zip(requests, matches, strict=True):
            best = scores[request.permits(items)].max(initial=1e-9)
            yield among(request, items, scores / best, depth)

    def update(self, change: Change) -> Self:
        return self.build(change.items.texts.to_pylist())
