"""The inverse by halves is the inverse."""

import numpy as np
import pytest

from rankjax.shop.signals import ridge


@pytest.mark.parametrize("size", [1, ridge.DIRECT + 1, 5 * ridge.DIRECT + 3])
def test_it_agrees_with_float64_when_a_few_items_sell_most(size):
    chances = 0.9 / (1 + np.arange(size))
    baskets = (np.random.default_rng(0).random((2000, size)) < chances).astype(np.float32)
    gram = baskets.T @ baskets
    expected = np.linalg.inv(gram + 3 * gram.diagonal().mean(dtype=float) * np.eye(size))
    found = ridge.inverse(gram, 3)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-6 * expected.max())


def test_items_that_were_never_chosen_give_no_division_by_zero():
    assert ridge.inverse(np.zeros((2, 2), np.float32), 4).tolist() == [[0.25, 0], [0, 0.25]]
