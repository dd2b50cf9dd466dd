"""The closed form of a ridge regression, in matrix products alone.

SciPy's solvers hold Python's lock, so a training that ran beside them would stand still. NumPy's
release it, but work in float64 and take four times as long.
"""

import numpy as np

DIRECT = 64  # NumPy inverts a block of up to so many rows by itself.


def _invert(matrix: np.ndarray) -> None:
    """Invert a positive definite matrix in place, by halves and their Schur complement."""
    if len(matrix) <= DIRECT:
        matrix[:] = np.linalg.inv(matrix)
        return
    half = len(matrix) // 2
    first, side, last = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    _invert(first)
    solved = first @ side
    last -= side.T @ solved
    _invert(last)
    side[:] = solved @ -last
    first -= side @ solved.T
    matrix[half:, :half] = side.T


def inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    """Add `ridge` times the diagonal's mean to the diagonal of `gram`, and invert it in place."""
    gram[np.diag_indices(len(gram))] += ridge * (gram.diagonal().mean() or 1)
    _invert(gram)
    return gram
