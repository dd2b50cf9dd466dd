"""Ranks a catalogue for requests: by the towers, personally, or blended with other signals."""

import dataclasses
import functools
import weakref
from collections.abc import Mapping, Sequence

import numpy as np

from rankcore import engines
from rankcore.config import Execution
from rankcore.config.lexical import Keywords
from rankcore.data.schema import Items
from rankcore.io import records
from rankcore.retrieval import lone_search, patches, retriever
from rankcore.retrieval.base import Signal
from rankcore.retrieval.blend import Blend, Candidates, Weights
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.memo import Memo
from rankcore.retrieval.polls import Poll
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.requests import Request
from rankcore.retrieval.retriever import Retrieved
from rankcore.runtime import devices
from uia_jax.model.encoder import Encoder
from uia_jax.rank.personal import Personal, context_of


class _PersonalItems:
    """The personalization network's item vectors. After an update it sees only the new items."""

    def __init__(self, personal: Personal, vectors: np.ndarray, origin: np.ndarray) -> None:
        self._personal, self._stored = personal, Dense(personal("items", vectors, origin))
        self._by_patch: weakref.WeakKeyDictionary[patches.Patched, np.ndarray]
        self._by_patch = weakref.WeakKeyDictionary()

    def of(self, catalogue: Catalogue) -> Dense:
        dense = self._stored
        for patch in patches.layers(catalogue.dense.vectors):
            if patch not in self._by_patch:
                origin = catalogue.origin[patch.rows]
                self._by_patch[patch] = self._personal("items", patch.values, origin)
            dense = dense.patched(patch.rows, self._by_patch[patch])
        return dense


@dataclasses.dataclass(frozen=True)
class Retriever(retriever.Retriever):
    """UIA's towers, with a personalization network and blends where it has them."""

    encoder: Encoder
    personal: Personal | None = None
    # By task, for plain and for personal requests. Without an entry, the towers rank alone.
    blends: Mapping[tuple[int, bool], Weights] = dataclasses.field(default_factory=dict)
    memo: Memo = records.transient(Memo)

    @functools.cached_property
    def _personal_signals(self) -> dict[str, Signal]:
        stored = map(patches.base, (self.catalogue.dense.vectors, self.catalogue.origin))
        items = self.memo(_PersonalItems, self.personal, *stored)
        return self.catalogue.signals | {Dense.name: items.of(self.catalogue)}

    def _is_personal(self, request: Request) -> bool:
        return self.personal is not None and request.personal

    def fitted_blend(self, request: Request) -> Blend | None:
        return self.blends.get((request.task, self._is_personal(request)))

    def retrieve(
        self, asked: Sequence[Request], k: int, signal: str | None = None, rivals: bool = False
    ) -> list[Retrieved]:
        is_plain = len(asked) == 1 and not signal and not self._is_personal(asked[0])
        if is_plain and lone_search.suits(self, asked[0], k):
            return [lone_search.retrieve(self, asked[0], k, rivals)]
        return super().retrieve(asked, k, signal, rivals)

    def gathered(self, asked: Sequence[Request], poll: Poll) -> list[Candidates]:
        found: dict[int, Candidates] = {}
        for personal in {self._is_personal(request) for request in asked}:
            places = [at for at, each in enumerate(asked) if self._is_personal(each) == personal]
            group = [asked[at] for at in places]
            if self.personal and personal:
                items, limit = self.catalogue.dense.vectors, self.settings.history
                context = context_of(group, self.encoder.request_texts, items, limit)
                vectors, signals = self.personal("requests", context), self._personal_signals
            else:
                vectors, signals = self.embed(group), self.catalogue.signals
            candidates = poll.candidates(signals, group, vectors)
            found.update(zip(places, candidates, strict=True))
        return [found[at] for at in range(len(asked))]


def as_indexed(execution: Execution, engine: str | None) -> Execution:
    """Let `auto` follow the engine that built the index, on a machine that suits it."""
    if execution.engine != "auto" or not engine:
        return execution
    dtype = devices.compute_dtype(execution.precision)
    return dataclasses.replace(execution, engine=engines.resolve("auto", dtype, engine))


def catalogue_of(items: Items, encoder: Encoder, keywords: Keywords) -> Catalogue:
    """Index items about which there are no events."""
    texts = items.texts.to_pylist()
    bm25 = Bm25.build(texts, keywords, items.ids.to_pylist())
    unknown = Popularity.of_counts(np.zeros(len(texts)))
    return Catalogue.of(items, [Dense(encoder.item_texts(texts)), bm25, unknown])
