"""Search over vectors."""

import numpy as np
import pytest

from rankcore.signals import exact


@pytest.mark.parametrize("k", [1, 10, 300, 5000])
def test_chunked_search_is_exact_and_ties_go_to_the_earlier_row(k):
    rng = np.random.default_rng(0)
    vectors, queries = (rng.integers(-2, 3, (n, 6)).astype(np.float32) for n in (1000, 20))
    scores, rows = exact.ExactIndex(vectors, chunk_rows=256).search(queries, k)
    np.testing.assert_array_equal(rows, np.argsort(-queries @ vectors.T, kind="stable")[:, :k])
    np.testing.assert_array_equal(scores, np.take_along_axis(queries @ vectors.T, rows, 1))
