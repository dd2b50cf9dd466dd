"""Finds a weighted sum's best items without searching the text vectors, where that is safe.

If keywords weigh enough, the best items are nearly always among their candidates. Upper bounds on
the vectors' scores then rule out all but a few dozen items, and only those are scored. The ranking
is that of `blend.gather`'s candidates. A request for which this is not certain gets those.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from rankcore.retrieval import blend
from rankcore.retrieval.base import Proposal, Signal
from rankcore.retrieval.blend import Candidates, Weights
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.requests import Request, is_in, union

LEAD = 1.5  # The other scores, each up to 1, must outweigh the bounds' slack so many times.
MOST_WANTED = 1 / 8  # Of the depth. More results are too seldom all among the keywords' own.
TRIED = 2  # For each result, so many promising items are scored first.
MOST_SCORED = 1 / 32  # Of the catalogue. Fetching more vectors costs as much as scanning all.


def suits(weights: Weights, k: int, depth: int) -> bool:
    """Return whether few results are wanted of a sum of vectors, keywords and maybe popularity."""
    summed = weights.by_signal.keys() - {Popularity.name}
    is_sum = summed == {Dense.name, Bm25.name} and min(weights.by_signal.values()) > 0
    return is_sum and k <= MOST_WANTED * depth


def _contenders(
    request: Request,
    dense: Dense,
    ceilings: np.ndarray,
    others: Mapping[str, Proposal],
    weights: Weights,
    k: int,
) -> Candidates | None:
    """Return the items that may be among the best `k`, if the others have proposed all of those."""
    own = weights.by_signal[Dense.name]
    weighed = [(weights.by_signal[name], proposal) for name, proposal in others.items()]

    def lifts(rows: np.ndarray) -> Any:
        return sum(weight * each.score(rows) for weight, each in weighed)

    if len(proposed := union(each.rows for each in others.values())) < k:
        return None
    # The k-th best of any items is a floor, and the higher it is, the fewer hopes reach it.
    hopes = own * ceilings[proposed] + (lifted := lifts(proposed))
    tried = hopes.argsort()[-TRIED * k :]
    hopes[tried] = own * dense.scores(proposed[tried], request.vector) + lifted[tried]
    floor = np.sort(hopes[tried])[-k]
    rows = proposed[hopes >= floor]

    # An item that nobody has proposed must get most of the way by its vector.
    far = (ceilings >= (floor - sum(w * each.ceiling for w, each in weighed)) / own).nonzero()[0]
    far = far[own * ceilings[far] + lifts(far) >= floor]
    if len(far := far[request.permits(far) & ~is_in(far, proposed)]):
        rows = union([rows, far])
    if len(rows) > MOST_SCORED * len(ceilings):
        return None
    scores = {name: each.score(rows) for name, each in others.items()}
    found = Candidates(request, rows, scores | {Dense.name: dense.scores(rows, request.vector)})
    return None if len(far) and is_in(found.rank(weights, k).rows, far).any() else found


def gather(
    signals: Mapping[str, Signal], requests: Sequence[Request], depth: int, weights: Weights, k: int
) -> list[Candidates]:
    """Do as `blend.gather`, but leave out candidates that cannot be among the best `k`."""
    dense, others = cast(Dense, signals[Dense.name]), dict(weights.by_signal)
    own, sketch = others.pop(Dense.name), dense.sketch
    if not sketch or sum(others.values()) < LEAD * own * sketch.slack:
        return list(blend.gather(signals, requests, depth))
    answers = [signals[name].propose(requests, depth) for name in others]
    pruned = [
        _contenders(request, dense, ceilings, dict(zip(others, proposals, strict=True)), weights, k)
        for request, ceilings, *proposals in zip(
            requests, dense.ceilings(requests), *answers, strict=True
        )
    ]
    rest = [request for request, found in zip(requests, pruned, strict=True) if not found]
    whole = blend.gather(signals, rest, depth)
    return [found or next(whole) for found in pruned]
