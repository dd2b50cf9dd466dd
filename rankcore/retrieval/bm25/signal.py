"""Keyword search. After any updates it scores as if it had been built from the new texts."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from rankcore.config.lexical import Keywords, textbook
from rankcore.data import tables
from rankcore.data.ragged import Ragged
from rankcore.data.tasks import Task
from rankcore.retrieval.base import Change, Needs, Proposal, TrainingData
from rankcore.retrieval.bm25 import names
from rankcore.retrieval.bm25.lexicon import Lexicon
from rankcore.retrieval.bm25.postings import Postings
from rankcore.retrieval.bm25.scoring import Scorer, counts_behind, rarity
from rankcore.retrieval.bm25.searchbox import Dictionary, Reading, Search
from rankcore.retrieval.bm25.segments import Segment, extended
from rankcore.retrieval.bm25.sums import Scores, best_sums, combined
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.requests import NO_ROWS, Request
from rankcore.text import words

REMEMBERED = 8  # The latest searches, since one answer asks about its search several times.


@dataclasses.dataclass(frozen=True)
class Bm25:
    """Scores an item by the words that it shares with the request."""

    name: ClassVar[str] = "bm25"
    title: ClassVar[str] = "BM25"
    needs: ClassVar[Needs] = Needs.TEXT

    size: int
    settings: Keywords = dataclasses.field(default_factory=textbook)
    segments: dict[str, Segment] = dataclasses.field(default_factory=dict)  # Oldest first.
    # What the first release stored in place of segments: each term's weight in each item.
    terms: pa.Array = dataclasses.field(default_factory=lambda: tables.strings([]))
    postings: Ragged = dataclasses.field(default_factory=lambda: Ragged.of([]))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.float32))

    _segment = staticmethod(Segment.of)

    @classmethod
    def build(
        cls,
        texts: Sequence[str] | pa.Array,
        settings: Keywords | None = None,
        ids: Sequence[str] | pa.Array | None = None,
    ) -> Self:
        settings = dataclasses.replace(settings or textbook())
        names = None if ids is None else tables.strings(ids)
        segment = cls._segment(np.arange(len(texts)), tables.strings(texts), names, settings)
        return cls(len(texts), settings, {"0": segment})

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        return cls.build(data.items.texts, data.keywords, data.items.ids)

    def update(self, change: Change) -> Self:
        if not len(change.rows):
            return self
        rows, order = np.unique(change.rows, return_index=True)
        texts = tables.strings(change.items.texts.take(change.rows).to_pylist()).take(order)
        ids = tables.strings(change.items.ids.take(change.rows).to_pylist()).take(order)
        segments = extended(self._scorer.segments, self._segment(rows, texts, ids, self.settings))
        numbered = {str(number): segment for number, segment in enumerate(segments)}
        return type(self)(len(change.items.ids), self.settings, numbered)

    def _first_release(self) -> Segment:
        counts = counts_behind(self.postings, self.weights, self.size)
        lengths = np.bincount(self.postings.values, counts, self.size).astype(np.int32)
        terms = Postings(self.terms, self.postings, counts)
        return Segment.of_terms(np.arange(self.size), lengths, terms)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        segments = [self.segments[number] for number in sorted(self.segments, key=int)]
        return Scorer(segments or [self._first_release()], self.size)

    @functools.cached_property
    def _analyser(self) -> words.Analyser:
        return words.analyser_for(self.settings)

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._scorer, self._analyser)

    @functools.cached_property
    def _search(self) -> Callable[[str], Search]:
        read = Search.forgiven if self.settings.forgiving else Search.as_written
        return functools.lru_cache(REMEMBERED)(functools.partial(read, self._lexicon))

    @functools.cached_property
    def _named(self) -> Callable[[str], np.ndarray]:
        return functools.lru_cache(REMEMBERED)(functools.partial(names.named, self._lexicon))

    def terms_of(self, text: str) -> list[str]:
        return self._analyser.terms(text)

    def term(self, term: str) -> Scores:
        """Return the rows that have the term, and its weight in each."""
        return self._scorer.term(term)

    def holders(self, term: str) -> np.ndarray:
        """Return the rows that have the term."""
        return self._scorer.term(term).rows

    def _as_written(self, text: str) -> list[Scores]:
        return list(map(self._scorer.term, self.terms_of(text)))

    def matches(self, queries: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each query as written the items that share a term with it, with scores."""
        for query in queries:
            total = self._scorer.total(self._as_written(query))
            yield total.rows, total.values

    def search(self, queries: Sequence[str], k: int) -> list[np.ndarray]:
        """Return the best of each query's `matches`: fewer than `k` where fewer match."""
        return [
            best_sums(Request(Task.SEARCH, query), self._as_written(query), self.size, k).rows
            for query in queries
        ]

    def named(self, text: str) -> np.ndarray:
        """Return the rows that a search names by id or code, best first, removed ones too."""
        return self._named(text) if self.settings.forgiving else NO_ROWS

    def titled(self, text: str, texts: Any) -> list[int]:
        """Return the rows whose whole text is the search. `texts` is the catalogue's column."""
        return names.titled(self._lexicon, text, texts) if self.settings.forgiving else []

    def reading(self, text: str, is_word: Dictionary | None = None) -> Reading:
        """Return what a search means. A word that `is_word` knows is respelt only in context."""
        reading, named = self._search(text).reading(is_word), self.named(text)
        if not len(named):
            return reading
        return Reading(
            text, None, named if reading.text != text else np.union1d(named, reading.rows)
        )

    def corrected(self, text: str) -> str:
        """Return a search with the best guess, however poor, for each word that no item has."""
        return self.reading(text).text

    def _forgiven(self, text: str) -> list[Scores]:
        """Score a search so that the items that it names come first."""
        parts, named = self._search(text).parts, self.named(text)
        if not len(named):
            return parts
        total = self._scorer.total(parts)
        lead = np.linspace(2, 1.5, len(named), dtype=np.float32) * total.values.max(initial=1)
        return [combined(np.maximum, [total, Scores(named, lead, self.size)], self.size)]

    def _by_rarity(self, text: str) -> list[Scores]:
        """Weigh an item's words by their rarity, since most of a title's say little about it."""
        terms = map(self._scorer.term, dict.fromkeys(self._analyser.terms(text)))
        return [term.times(rarity(len(term), self.size)) for term in terms]

    def _parts(self, request: Request) -> list[Scores]:
        if request.task == Task.SEARCH:
            return (self._forgiven if self.settings.forgiving else self._as_written)(request.text)
        return (self._by_rarity if self.settings.rare_words else self._as_written)(request.text)

    def _proposal(self, request: Request, depth: int) -> Proposal:
        parts = self._parts(request)
        rows, scores, score, _ = best_sums(request, parts, self.size, depth)
        best = scores.max(initial=1e-9)
        own = np.intersect1d(request.barred, request.items) if len(request.barred) else NO_ROWS
        if request.allowed is not None or len(own) < len(request.barred):
            # A filter must not change the scores of the items that pass it.
            unfiltered = request._replace(allowed=None, barred=own)
            best = best_sums(unfiltered, parts, self.size, 1).scores.max(initial=1e-9)
        ceiling = scores[-1] / best if len(rows) == depth else 0
        return Proposal(rows, scores / best, lambda wanted: score(wanted) / best, ceiling)

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.words(row)]

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        """Score in shares of each request's best, so that scores compare between requests."""
        return (self._proposal(request, depth) for request in requests)
