"""How much of its wording each item shares with a user's history.

Rare words name a product line, a model or a size, which a narrow embedding cannot keep apart.

Axes: B histories, N items, K terms of an item, V terms.
"""

import dataclasses
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from rankcore.config.lexical import Keywords
from rankcore.data import sequences
from rankcore.data.ragged import Ragged
from rankcore.io import records
from rankcore.retrieval import patches
from rankcore.retrieval.base import Change
from rankcore.retrieval.bm25.postings import Postings
from rankcore.retrieval.bm25.segments import Segment
from rankcore.retrieval.memo import Memo
from uia_jax.joint.moments import PastItems

TERMS = 24  # The rarest of an item's.
# A term is left out if more items have it than both of these. It would be most of the work.
COMMON_SHARE, COMMON = 0.03, 50


def _postings(texts: pa.Array, keywords: Keywords) -> Postings:
    plain = dataclasses.replace(keywords, forgiving=False)
    return Segment.of(np.arange(len(texts)), texts, None, plain).terms


def _codes(postings: Postings, terms: pa.Array, size: int) -> np.ndarray:
    """Return [size, K]: the first of `terms` that each text has, filled up with -1."""
    known = np.asarray(pc.index_in(postings.keys, terms).fill_null(-1))
    term, item = known[sequences.owners(postings.items)], postings.items.values
    order = np.flatnonzero(term >= 0)[np.argsort(term[term >= 0], kind="stable")]
    held = Ragged.grouped(item[order], term[order], size)
    places = sequences.ranges(np.zeros(size, int), held.lengths)
    codes, kept = np.full((size, TERMS), -1, np.int32), places < TERMS
    codes[sequences.owners(held)[kept], places[kept]] = held.values[kept]
    return codes


def _unit(matrix: sparse.csr_array) -> sparse.csr_array:
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    matrix.data /= np.sqrt(np.bincount(rows, matrix.data**2))[rows]
    return matrix


def _vectors(codes_NxK: np.ndarray, rarities_V: np.ndarray) -> sparse.csr_array:
    terms, offsets = codes_NxK[codes_NxK >= 0], np.append(0, (codes_NxK >= 0).sum(1).cumsum())
    shape = len(codes_NxK), len(rarities_V)
    return _unit(sparse.csr_array((rarities_V[terms], terms, offsets), shape))


def _by_term(codes_NxK: np.ndarray, rarities_V: np.ndarray) -> sparse.csr_array:
    return _vectors(codes_NxK, rarities_V).T.tocsr()


@dataclasses.dataclass(frozen=True)
class Wording:
    """The items' TF-IDF vectors. Terms and their rarities stay as they were at training."""

    keywords: Keywords
    terms: pa.Array  # The rarest first.
    rarities: np.ndarray
    codes: np.ndarray  # [N, K]
    memo: Memo = records.transient(Memo)

    @classmethod
    def fit(cls, texts: pa.Array, keywords: Keywords) -> Self:
        postings = _postings(texts, keywords)
        counts, limit = postings.items.lengths, max(COMMON, COMMON_SHARE * len(texts))
        kept = np.flatnonzero((counts > 1) & (counts <= limit))
        kept = kept[np.argsort(counts[kept], kind="stable")]
        terms, rarities = postings.keys.take(kept), np.log1p(len(texts) / counts[kept])
        return cls(keywords, terms, rarities.astype("f"), _codes(postings, terms, len(texts)))

    def likeness(self, had: PastItems, count: int) -> np.ndarray:
        """Return [B, N]: the cosines of `count` histories and every item."""
        distinct, places = np.unique(had.items, return_inverse=True)
        held = sparse.csr_array((had.recency, (had.histories, places)), (count, len(distinct)))
        histories_BxV = _unit(held @ _vectors(self.codes[distinct], self.rarities))

        def cosines(codes: np.ndarray) -> np.ndarray:
            return (histories_BxV @ _by_term(codes, self.rarities)).toarray().T

        base = histories_BxV @ self.memo(_by_term, patches.base(self.codes), self.rarities)
        return patches.overlaid(base.toarray().T, self.codes, cosines).T

    def update(self, change: Change) -> Self:
        postings = _postings(change.items.texts.take(change.rows), self.keywords)
        codes = _codes(postings, self.terms, len(change.rows))
        return dataclasses.replace(self, codes=patches.patched(self.codes, change.rows, codes))

    def settled(self) -> Self:
        return dataclasses.replace(self, codes=patches.whole(self.codes))
