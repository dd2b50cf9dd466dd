"""Ranks a catalogue for requests: by the towers, personally, or blended with other signals."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from rankcore.runtime import devices, progress
from rankcore.signals import bm25, dense
from uia_jax.data import requests
from uia_jax.data.requests import Request
from uia_jax.model.encoder import Encoder, request_vectors
from uia_jax.model.personal_network import Context, Personalizer, PersonalSpec
from uia_jax.rank import blending
from uia_jax.rank.blending import Blend, Candidates, Ranking
from uia_jax.rank.catalogue import Catalogue

BLOCK = 1024


@functools.cache
def _program(spec: PersonalSpec, method: str) -> Any:
    def apply(params: devices.Params, inputs: Any) -> Any:
        return Personalizer(spec).apply({"params": params}, *inputs, method=method)

    return devices.jit(apply)


@dataclasses.dataclass(frozen=True)
class Personal:
    spec: PersonalSpec
    params: devices.Params  # On the devices.

    def __call__(self, method: str, *inputs: Any) -> np.ndarray:
        """Applies a method of the network to arrays of any length, in two shapes."""
        total, results = len(jax.tree.leaves(inputs)[0]), []
        size = 1 if total == 1 else BLOCK
        for start in range(0, total, size):
            rows = np.minimum(np.arange(start, start + size), total - 1)
            block = devices.shard(
                jax.tree.map(functools.partial(np.take, indices=rows, axis=0), inputs)
            )
            results.append(np.asarray(_program(self.spec, method)(self.params, block)))
        return np.concatenate(results)[:total]


def context_of(
    asked: Sequence[Request],
    encode: Callable[[Sequence[Any]], np.ndarray],
    items: np.ndarray,
    limit: int,
) -> Context:
    """The network's inputs, from the last `limit` events of each request's history."""
    histories = [request.history[-limit:] for request in asked]
    past = [event for history in histories for event in history]
    vectors = encode([*asked, *past])
    present = np.arange(limit) < np.array([len(history) for history in histories])[:, None]
    past_requests, past_items = np.zeros((2, *present.shape, items.shape[1]), np.float32)
    past_requests[present] = vectors[len(asked) :]
    past_items[present] = items[[event.item for event in past]]
    task, user = np.array([(request.task, request.user) for request in asked], np.int32).T
    return Context(vectors[: len(asked)], task, user, past_requests, past_items, present)


@dataclasses.dataclass(frozen=True)
class Retriever:
    encoder: Encoder
    catalogue: Catalogue
    personal: Personal | None = None
    # By task, for plain and for personal requests. Without an entry, the towers rank alone.
    blends: dict[tuple[int, bool], Blend] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _personal_items(self) -> tuple[np.ndarray, dense.ExactIndex]:
        assert self.personal
        vectors = self.personal("items", self.catalogue.vectors, self.catalogue.origin)
        return vectors, dense.ExactIndex(vectors)

    def _is_personal(self, request: Request) -> bool:
        return self.personal is not None and request.personal

    def _excluded(self, request: Request) -> int:
        return request.own if self.encoder.config.evaluation.exclude_self else requests.UNKNOWN

    def _nearest(
        self, asked: Sequence[Request], k: int
    ) -> list[tuple[Ranking, np.ndarray, np.ndarray]]:
        """For each request, its best items by the model, its vector, and the items' vectors."""
        found = {}
        encode = functools.partial(request_vectors, self.encoder)
        for personal in {self._is_personal(request) for request in asked}:
            group = {at: r for at, r in enumerate(asked) if self._is_personal(r) == personal}
            if self.personal and personal:
                limit = self.encoder.config.personalization.history
                context = context_of(list(group.values()), encode, self.catalogue.vectors, limit)
                vectors, (items, index) = self.personal("requests", context), self._personal_items
            else:
                vectors = encode(list(group.values()))
                items = self.catalogue.vectors
                index = self.catalogue.index
            for at, vector, scores, rows in zip(
                group, vectors, *index.search(vectors, k + 1), strict=True
            ):
                keep = rows != self._excluded(asked[at])
                found[at] = Ranking(rows[keep][:k], scores[keep][:k]), vector, items
        return [found[at] for at in range(len(asked))]

    def _candidates(self, asked: Sequence[Request], depth: int) -> Iterator[Candidates]:
        catalogue = self.catalogue
        matches = catalogue.bm25.matches([request.text for request in asked])
        for request, (nearest, vector, items), (matched, scores) in zip(
            asked, self._nearest(asked, depth), matches, strict=True
        ):
            keep = matched != self._excluded(request)
            matched, scores = matched[keep], scores[keep]
            proposed = (
                nearest.rows,
                matched[bm25.top(matched, scores, depth)],
                catalogue.by_popularity[: depth + 1],
            )
            rows = np.setdiff1d(np.concatenate(proposed), self._excluded(request))
            lexical, wanted = np.zeros(len(rows), np.float32), np.isin(matched, rows)
            lexical[np.searchsorted(rows, matched[wanted])] = scores[wanted] / scores.max(
                initial=1e-9
            )
            yield Candidates(
                rows, np.stack([items[rows] @ vector, lexical, catalogue.popularity[rows]], 1)
            )

    def candidates(
        self, asked: Sequence[Request], depth: int = blending.DEPTH
    ) -> Iterator[Candidates]:
        """The items that any signal proposes, with every signal's value."""
        for block in progress.blocks(len(asked), BLOCK, "Searching"):
            yield from self._candidates(asked[block], depth)

    def blend_for(self, request: Request) -> Blend:
        return self.blends.get((request.task, self._is_personal(request)), blending.TOWERS_ALONE)

    def rank(self, asked: Sequence[Request], k: int) -> list[Ranking]:
        blends = [self.blend_for(request) for request in asked]
        if all(blend == blending.TOWERS_ALONE for blend in blends):
            blocks = progress.blocks(len(asked), BLOCK, "Searching")
            return [ranking for block in blocks for ranking, _, _ in self._nearest(asked[block], k)]
        candidates = self.candidates(asked, max(k, blending.DEPTH))
        return [each.rank(blend, k) for each, blend in zip(candidates, blends, strict=True)]
