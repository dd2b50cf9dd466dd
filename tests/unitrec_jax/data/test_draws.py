import numpy as np
import pytest

from rankcore.data.ragged import Ragged
from unitrec_jax.data import draws


def test_draws_follow_popularity_among_what_the_user_never_chose():
    weights, chosen = np.array([5, 1, 900, 3, 2, 4]), Ragged.of([[0, 2], [], [2, 3, 5]])
    users = np.arange(30_000) % 3
    drawn = draws.others(np.random.default_rng(0), weights, chosen, users, 1).values
    for user, barred in enumerate(chosen):
        expected = np.where(np.isin(np.arange(6), barred), 0, weights)
        counts = np.bincount(drawn[users == user], minlength=6)
        assert counts / 10_000 == pytest.approx(expected / expected.sum(), abs=0.015)
        assert not counts[barred].any()


def test_a_skewed_or_short_catalogue_still_gives_distinct_items():
    weights, chosen = np.array([10**6, 1, 1, 1, 1]), Ragged.of([[1], [0, 1, 2], range(5)])
    drawn = draws.others(np.random.default_rng(0), weights, chosen, np.arange(3), 19)
    assert [sorted(row.tolist()) for row in drawn] == [[0, 2, 3, 4], [3, 4], []]
