"""Lays candidates into decoder rows as tries, so that a prefix which they share is decoded once.

A node is a position of the row. The nodes of its subtree follow it, which is all that the
attention mask needs to know. Axes: R rows, T nodes of a row.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unitrec_jax.model.framing import Candidate
from unitrec_jax.model.rows import DecoderRows


class Offer(NamedTuple):
    """A candidate, with its history and the place of its score."""

    user: int  # The number of its history in the encoder row.
    candidate: Candidate
    place: tuple[int, int]  # Its query, and its number there.


class Edges(NamedTuple):
    """Where a node's token is predicted from."""

    parents: Any  # [R, T]
    needed: Any  # [R, T]: first the nodes that predict a counted token, then padding.
    count: Any  # The most of them in any row.


class Trie:
    """One decoder row. Offers must be added in sorted order."""

    def __init__(self) -> None:
        self.nodes: list[tuple[int, int, int, int]] = []  # Token, depth, user and parent.
        self.paths: list[tuple[Offer, np.ndarray]] = []
        self._path: list[int] = []

    def add(self, offer: Offer, width: int) -> bool:
        """Add an offer if it fits within `width` nodes, and return whether it did."""
        tokens, path = offer.candidate.tokens.tolist(), []
        for depth, (token, node) in enumerate(zip(tokens, self._path, strict=False)):
            if self.nodes[node][:3] != (token, depth, offer.user):
                break
            path.append(node)
        if len(self.nodes) + len(tokens) - len(path) > width:
            return False
        for depth in range(len(path), len(tokens)):
            self.nodes.append((tokens[depth], depth, offer.user, path[-1] if path else 0))
            path.append(len(self.nodes) - 1)
        self._path = path
        self.paths.append((offer, np.array(path)))
        return True

    def read(self, head_T: Any, logs_T: Any, scores: Sequence[Any]) -> None:
        """Fill in its candidates' `Scores`, from each node's score and log-probability."""
        for (_, candidate, (query, at)), path in self.paths:
            if head_T is not None:
                scores[query].discriminative[at] = head_T[path[-1]]
            if logs_T is not None:
                counted = logs_T[path[candidate.counted + 1]]
                scores[query].perplexity[at] = counted.sum() / max(len(counted), 1)


def _ordered(offers: Sequence[Offer]) -> list[Offer]:
    return sorted(offers, key=lambda each: (each.user, each.candidate.tokens.tobytes()))


def tries(offers: Sequence[Offer], width: int) -> Iterator[Trie]:
    """Lay the offers into tries of at most `width` nodes, which no candidate may exceed."""
    trie = Trie()
    for offer in _ordered(offers):
        if not trie.add(offer, width):
            yield trie
            trie = Trie()
            trie.add(offer, width)
    if trie.nodes:
        yield trie


def even_tries(offers: Sequence[Offer], count: int) -> list[Trie]:
    """Lay the offers into at most `count` tries, which share their tokens about equally."""
    total, done = sum(len(each.candidate.tokens) for each in offers), 0
    found = [Trie() for _ in range(count)]
    for offer in _ordered(offers):
        length = len(offer.candidate.tokens)
        found[(done + length // 2) * count // total].add(offer, total)
        done += length
    return [trie for trie in found if trie.nodes]


def arrays(rows: Sequence[Trie], count: int, width: int) -> tuple[DecoderRows, Edges]:
    """Return the decoder's inputs for some tries, padded to `count` rows of `width`."""
    columns = np.zeros((4, count, width), np.int32)
    tokens, depths, users, parents = columns
    users[:] = -1
    ends = np.zeros((count, width), np.int32)
    predicts = np.zeros((count, width), bool)
    for row, trie in enumerate(rows):
        columns[:, row, : len(trie.nodes)] = np.reshape(trie.nodes, (-1, 4)).T
        for offer, path in trie.paths:
            ends[row, path] = np.maximum(ends[row, path], path[-1] + 1)
            predicts[row, path[offer.candidate.counted]] = True
    needed = np.argsort(~predicts, axis=1, kind="stable").astype(np.int32)
    most = np.array(predicts.sum(1).max(), np.int32)
    return DecoderRows(tokens, depths, users, ends), Edges(parents, needed, most)
