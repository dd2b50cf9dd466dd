"""Gathers the signals' candidates, and ranks them by a blend of their scores."""

import dataclasses
import itertools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rankcore.retrieval.base import Signal, top
from rankcore.retrieval.requests import Request, union

DEPTH = 200  # Candidates that each signal proposes.
# Weights to try, in units of the spread of the main scores. At the last, those only break ties.
STEPS = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16)


class Ranking(NamedTuple):
    """Catalogue rows and their scores, best first."""

    rows: np.ndarray
    scores: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Ranking":
        return Ranking(self.rows[which], self.scores[which])


class Candidates(NamedTuple):
    """The items that any signal proposed for a request, with every signal's scores."""

    request: Request
    rows: np.ndarray  # Ascending, so that ties go to the earlier catalogue row.
    scores: dict[str, np.ndarray]  # By signal.
    proposed: Mapping[str, np.ndarray] = types.MappingProxyType({})  # Each signal's own rows.

    def take(self, places: np.ndarray) -> "Candidates":
        scores = {name: each[places] for name, each in self.scores.items()}
        return Candidates(self.request, self.rows[places], scores)

    def proposed_by(self, names: Sequence[str]) -> "Candidates":
        """Return the candidates that there would be if only these signals had been asked."""
        return self.take(self.rows.searchsorted(union([self.proposed[name] for name in names])))

    def rank(self, blend: "Blend", k: int) -> Ranking:
        scores = blend.score(self)
        order = top(self.rows, scores, k)
        return Ranking(self.rows[order], scores[order])


class Blend(Protocol):
    """Makes one score of the signals' scores."""

    @property
    def signals(self) -> Sequence[str]:
        """The names of those whose scores it reads."""

    def score(self, candidates: Candidates) -> np.ndarray: ...

    def shares(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """Return each signal's part of the scores. The parts add up to them."""


@dataclasses.dataclass(frozen=True)
class Weights:
    """A weighted sum."""

    by_signal: Mapping[str, float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "by_signal", {n: w for n, w in self.by_signal.items() if w})

    def __hash__(self) -> int:
        return hash(frozenset(self.by_signal.items()))

    @property
    def signals(self) -> list[str]:
        return list(self.by_signal)

    def __str__(self) -> str:
        return ", ".join(f"{name} {weight:.2g}" for name, weight in self.by_signal.items())

    def shares(self, candidates: Candidates) -> dict[str, np.ndarray]:
        return {name: np.float32(w) * candidates.scores[name] for name, w in self.by_signal.items()}

    def score(self, candidates: Candidates) -> np.ndarray:
        return sum(self.shares(candidates).values(), np.zeros(len(candidates.rows), np.float32))


@dataclasses.dataclass(frozen=True)
class Pinned:
    """Puts the items that a search names by id, code or title above all that `rest` ranks."""

    rest: Blend
    named: tuple[int, ...]  # Best first.
    titled: tuple[int, ...] = ()  # These come next, in the order that `rest` gives them.

    @property
    def signals(self) -> Sequence[str]:
        return self.rest.signals

    def shares(self, candidates: Candidates) -> dict[str, np.ndarray]:
        scores = self.rest.score(candidates)
        lift = np.zeros_like(scores)
        titled = np.isin(candidates.rows, self.titled)
        behind = scores[~titled].max(initial=-np.inf) - scores[titled].min(initial=np.inf)
        if behind >= 0:
            lift[titled] = behind + 1
        highest = (scores + lift).max(initial=0)
        for above, row in enumerate(reversed(self.named), 1):
            at = candidates.rows == row
            lift[at] = highest + above - scores[at]
        return self.rest.shares(candidates) | {"named": lift}

    def score(self, candidates: Candidates) -> np.ndarray:
        return np.sum(list(self.shares(candidates).values()), axis=0)


def alone(name: str) -> Weights:
    return Weights({name: 1})


def gather(
    signals: Mapping[str, Signal], requests: Sequence[Request], depth: int
) -> Iterator[Candidates]:
    """Yield for each request the items that any signal proposes, with every signal's scores."""
    answers = [signal.propose(requests, depth) for signal in signals.values()]
    for request, *proposals in zip(requests, *answers, strict=True):
        by_name = dict(zip(signals, proposals, strict=True))
        proposed = {name: each.rows for name, each in by_name.items()}
        rows = union(proposed.values())
        scores = {name: each.score(rows) for name, each in by_name.items()}
        yield Candidates(request, rows, scores, proposed)


def search_grid(
    candidates: Sequence[Candidates], main: str, quality: Callable[[Blend], float]
) -> tuple[Weights, float]:
    """Find the best weights to add the other signals to `main` with, or the best signal alone.

    None is negative: that would only profit from how the log was cut. The simplest wins a tie.
    """
    tops = [np.sort(each.scores[main])[-DEPTH:] for each in candidates if len(each.rows)]
    spread = float(np.mean([each[-1] - each[0] for each in tops] or [1]))
    others = [name for name in candidates[0].scores if name != main]
    grid = [
        Weights(
            {main: 1}
            | {name: spread * step for name, step in zip(others, steps[::-1], strict=True)}
        )
        for steps in itertools.product((0, *STEPS), repeat=len(others))
    ]
    scored = [(blend, quality(blend)) for blend in [*grid, *map(alone, others)]]
    return max(scored, key=lambda pair: pair[1])
