"""Many requests are ranked as each would be alone."""

import numpy as np
import pytest

from rankcore.data.tasks import Task
from rankcore.evaluation import metrics
from rankcore.evaluation.queries import EvalSet
from rankcore.retrieval import rankings
from rankcore.retrieval.blend import Candidates, Pinned, Ranking, Weights
from rankcore.retrieval.requests import Request

VALUES = np.array([-np.inf, -3.5, -1e-40, -0.0, 0.0, 1e-40, 0.25, 7, np.inf], np.float32)


class Plain:
    """Unlike a weighted sum, it keeps the sign of a zero."""

    signals = ("a",)

    def score(self, candidates):
        return candidates.scores["a"]


def candidates(sizes, values):
    rng = np.random.default_rng(0)
    return [
        Candidates(
            Request(Task.SEARCH, ""),
            np.sort(rng.permutation(500)[:size]),
            {name: rng.choice(values, size) for name in "ab"},
        )
        for size in sizes
    ]


def listed(found):
    return [(each.rows.tolist(), each.scores.tolist()) for each in found]


@pytest.mark.parametrize("k", [1, 10, 39, 100])
@pytest.mark.parametrize("sizes", [[], [0, 0], [*range(40)] * 4])
def test_ties_signs_and_short_lists_come_out_as_for_one_request(sizes, k):
    found = candidates(sizes, VALUES)
    alone = [each.rank(Plain(), k) for each in found]
    assert listed(rankings.by_one(found, Plain(), k)) == listed(alone)


def test_each_request_keeps_its_own_blend():
    found = candidates([30] * 12, np.linspace(-1, 1, 20, dtype=np.float32))
    mixed = Weights({"a": 1, "b": 0.5})
    blends = [mixed, Weights({"b": 1}), Plain(), Pinned(mixed, tuple(range(0, 500, 9)))] * 3
    alone = [each.rank(blend, 5) for each, blend in zip(found, blends, strict=True)]
    assert listed(rankings.by_each(found, blends, 5)) == listed(alone)


def test_the_ranks_of_many_queries_are_those_of_each():
    rng = np.random.default_rng(0)
    relevant = [rng.permutation(20)[: 1 + at % 6] for at in range(30)]
    shown = [rng.permutation(21)[: at % 15] - 1 for at in range(30)]  # -1 is an unknown item.
    queries = EvalSet(0, Task.SEARCH, [], [], [], relevant)
    found = queries.ranks([Ranking(rows, 0 * rows) for rows in shown])
    for ranks, wanted, rows in zip(found, relevant, shown, strict=True):
        assert ranks.tolist() == metrics.ranks_of(wanted, rows).tolist()
