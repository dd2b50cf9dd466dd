"""What is computed for many requests at once equals its definition for each."""

import numpy as np
import pytest

from rankcore.data.tasks import Task
from rankcore.retrieval import batches
from rankcore.retrieval.base import among
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.requests import NO_HISTORY, History, Request


@pytest.mark.parametrize("depth", [1, 7, 200])
def test_a_table_proposes_the_best_permitted_items_and_of_equal_ones_the_first(depth):
    rng = np.random.default_rng(0)
    scores = (rng.integers(9, size=(6, 101)) * (rng.random((6, 101)) < 0.6)).astype(np.float32)
    scores[5] = 0
    plain = Request(Task.RECOMMEND, "")
    confined = plain._replace(barred=np.arange(0, 120, 3), allowed=rng.random(120) < 0.5)
    requests = [plain, confined] * 3
    found = batches.from_table(requests, scores, depth)
    for request, every, proposal in zip(requests, scores, found, strict=True):
        expected = among(request, np.flatnonzero(every), every[every > 0], depth)
        assert proposal.rows.tolist() == expected.rows.tolist()
        assert proposal.scores.tolist() == expected.scores.tolist()


def test_habits_weigh_each_users_own_visits():
    first = History.of([(5, 1), (2, 1), (5, 3), (9, 4, -1, "", 0, 0.5)])
    habits = Habits([first, NO_HISTORY, History.of([(9, 4), (9, 4)])])
    assert habits.visits_B.tolist() == [3, 0, 1] and habits.offsets.tolist() == [0, 3, 3, 4]
    assert habits.items_P.tolist() == [2, 5, 9, 9]
    assert habits.shares(0.5) == pytest.approx([0.25 / 1.75, 0.75 / 1.75, 0.5 / 1.75, 2])
    assert [each.tolist() for each in habits.occasions()] == [[0, 1, 1, 2, 3], [0, 0, 1, 2, 3]]
