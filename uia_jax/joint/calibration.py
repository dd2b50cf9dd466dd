"""Fits the weights of a score's parts on held-out requests.

Training cannot: on its own events the network is surer than later ones bear out, by a degree that
depends on the log, and has no use for counts that it knows by heart.

Axes: C candidates, P parts.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.optimize

from rankcore.data.tasks import Task
from rankcore.evaluation.queries import EvalSet
from uia_jax.joint.mixing import Parts, mixed
from uia_jax.joint.signal import Joint

CANDIDATES = 100  # Of a request, among which the weights are fitted.
DOUBT = 4.0  # How hard a few requests find it to move the weights, each in its `UNITS`.
UNITS = np.array(Parts(1, 1, wording=4, successors=1, relevance=1, searches=1))

Contest = tuple[np.ndarray, np.ndarray]  # The parts of a request's candidates, [C, P], and hits.


def _contests(signal: Joint, asked: EvalSet, weights: Sequence[float]) -> Iterator[Contest]:
    """Yield the best candidates of each request that has a hit among them."""
    rows = np.arange(len(signal.vectors))
    for block in signal.blocks(len(asked.requests)):
        requests = asked.requests[block]
        parts = signal.parts(asked.task, requests)
        logits, whole = mixed(parts, weights), np.broadcast_arrays(*parts)
        for at, (request, wanted) in enumerate(zip(requests, asked.relevant[block], strict=True)):
            best = rows[request.permits(rows)]
            if len(best) > CANDIDATES:
                best = best[np.argpartition(logits[at, best], -CANDIDATES)[-CANDIDATES:]]
            if (hits := np.isin(best, wanted)).any():
                yield np.stack([part[at, best] for part in whole], 1), hits


def _fit(found: Sequence[Contest], start: Sequence[float]) -> list[float]:
    """Return the weights that make the contests' hits likeliest.

    None is negative: that would only profit from how the log was cut.
    """
    parts = np.zeros((len(found), CANDIDATES, len(start)))
    shares, absent = np.zeros(parts.shape[:2]), np.full(parts.shape[:2], -np.inf)
    for at, (each, hits) in enumerate(found):
        parts[at, : len(hits)], shares[at, : len(hits)] = each, hits / hits.sum()
        absent[at, : len(hits)] = 0
    flat = parts.reshape(-1, len(start))
    of_hits = shares.ravel() @ flat

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, moved = (flat @ weights).reshape(absent.shape) + absent, (weights - start) / UNITS
        totals = np.logaddexp.reduce(logits, 1, keepdims=True)
        slopes = np.exp(logits - totals).ravel() @ flat - of_hits + 2 * DOUBT * moved / UNITS
        return totals.sum() - of_hits @ weights + DOUBT * moved @ moved, slopes

    return scipy.optimize.minimize(
        loss, np.array(start), jac=True, bounds=[(0, None)] * len(start)
    ).x.tolist()


def calibrated(signal: Joint, sets: Sequence[EvalSet]) -> Joint:
    """Return the signal with its mixes fitted to these sets, whose searches have their vectors."""
    mixes = {}
    for label, start in signal.mixes.items():
        own = [each for each in sets if each.task == Task.named(label) and label in signal.tasks]
        found = [contest for each in own for contest in _contests(signal, each, start)]
        mixes[label] = _fit(found, start) if found else start
    return dataclasses.replace(signal, mixes=mixes)
