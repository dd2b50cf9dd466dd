"""The three ways to make one ranking of a query's two scores."""

import numpy as np
import scipy.special

from unitrec_jax.model.queries import Scores


def _ranks(scores: np.ndarray) -> np.ndarray:
    """From 1 for the best; equal scores share their mean rank."""
    ordered = np.sort(-scores)
    return (np.searchsorted(ordered, -scores) + np.searchsorted(ordered, -scores, "right") + 1) / 2


def fuse(scores: Scores, method: str) -> np.ndarray:
    """One score per candidate; higher is better."""
    present = [each.astype(np.float64) for each in scores if each is not None]
    if len(present) == 1 or not len(present[0]):
        return present[0]
    if method == "ranks":
        discriminative, perplexity = map(_ranks, present)
        # The fraction is under half a rank, so perplexity only breaks ties.
        return -(discriminative + perplexity + perplexity / (2 * len(perplexity) + 2))
    discriminative, perplexity = map(scipy.special.log_softmax, present)
    if method == "harmonic":
        return 2 * np.exp(discriminative + perplexity - np.logaddexp(discriminative, perplexity))
    return discriminative + perplexity
