"""Ranks many requests' candidates at once, as `Candidates.rank` does for one.

Axes: B requests, C the most candidates of any, N all their candidates, end to end.
"""

import collections
from collections.abc import Hashable, Sequence

import numpy as np

from rankcore.retrieval.blend import Blend, Candidates, Pinned, Ranking, Weights

AT_A_TIME = 64  # Requests, whose scores then stay in the cache.


def _falling(scores: np.ndarray) -> np.ndarray:
    """Return whole numbers that fall as the scores rise."""
    bits = np.add(scores, 0, dtype=np.float32).view(np.int32)  # Adding 0 takes the sign off -0.
    return ~(bits ^ (bits >> 31 & np.iinfo(np.int32).max))


def _together(found: Sequence[Candidates], blend: Blend, k: int) -> list[Ranking]:
    if len(found) == 1:
        return [found[0].rank(blend, k)]
    rows_N, counts_B = np.concatenate([c.rows for c in found]), [len(c.rows) for c in found]
    read = {name: np.concatenate([c.scores[name] for c in found]) for name in blend.signals}
    scores_N = blend.score(Candidates(found[0].request, rows_N, read))
    # One key of score and place sorts many times faster than the two apart.
    keys_BxC = np.full((len(found), max(counts_B)), np.iinfo(np.int64).max)
    filled_BxC = np.arange(max(counts_B)) < np.array(counts_B)[:, None]
    keys_BxC[filled_BxC] = _falling(scores_N).astype(np.int64) << 32 | np.arange(len(rows_N))
    if k < max(counts_B):
        keys_BxC = np.partition(keys_BxC, k)[:, :k]
    places = np.sort(keys_BxC).astype(np.int32)  # Padding becomes -1, and is cut off below.
    best = zip(rows_N[places], scores_N[places], counts_B, strict=True)
    return [Ranking(rows[:count], scores[:count]) for rows, scores, count in best]


def by_one(found: Sequence[Candidates], blend: Blend, k: int) -> list[Ranking]:
    """Return each request's best `k`, by a blend that scores each candidate by itself."""
    blocks = (found[start : start + AT_A_TIME] for start in range(0, len(found), AT_A_TIME))
    return [ranking for block in blocks for ranking in _together(block, blend, k)]


def _group(at: int, blend: Blend) -> Hashable:
    """Return what requests share if they can be scored as one. A pin depends on its own rivals."""
    if isinstance(blend, Pinned):
        return "pinned", at
    return blend if isinstance(blend, Weights) else id(blend)


def by_each(found: Sequence[Candidates], blends: Sequence[Blend], k: int) -> list[Ranking]:
    """Return each request's best `k` by its own blend."""
    sharing = collections.defaultdict(list)
    for at, blend in enumerate(blends):
        sharing[_group(at, blend)].append(at)
    rankings: dict[int, Ranking] = {}
    for places in sharing.values():
        ranked = by_one([found[at] for at in places], blends[places[0]], k)
        rankings.update(zip(places, ranked, strict=True))
    return [rankings[at] for at in range(len(found))]
