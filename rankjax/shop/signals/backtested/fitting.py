"""Fits a backtested signal in two steps: counting, which needs only NumPy, and then training."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

from rankcore.retrieval.base import Signal, TrainingData
from rankcore.run.weights import WeightsId
from rankcore.runtime import background
from rankjax.shop.signals.backtested.network import Examples, Lessons, Network, Size
from rankjax.shop.stage import ModelTrainer, Stage

MIN_QUERIES, MAX_QUERIES = 500, 12_000
ENOUGH_TO_CONTINUE = 1, 2000  # A refit adds only the latest backtests to what was learnt.
FADING = 0.7  # What a backtest counts, beside the next later one.

Completion = Callable[[Network], Signal]


def lessons(backtests: Iterable[Examples], enough: tuple[int, int]) -> Lessons | None:
    """Gather the queries with a hit from the latest backtests, or return None if they are few."""
    parts: list[Lessons] = []
    queries = 0
    for features, gains in backtests:
        background.stop_if_abandoned()
        if parts and 2 * gains.shape[1] < parts[0].gains.shape[1]:
            break  # The shop had few items then, and all backtests are cut to the narrowest.
        if (hit := gains.any(1)).any():
            kept = {name: each[hit] for name, each in features.items()}
            parts.append(Lessons.of(kept, gains[hit] * FADING ** len(parts)))
            queries += hit.sum()
        if queries >= MAX_QUERIES or (len(parts) >= enough[0] and queries >= enough[1]):
            break
    return Lessons.joined(parts) if queries >= MIN_QUERIES else None


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How one backtested signal is made."""

    title: str
    phases: tuple[int, int]  # Of its training, and of its refit.
    examples: Callable[[TrainingData], Iterator[Examples]]  # Of each backtest, the latest first.
    # Describes the whole log, and returns what makes the signal of that and the network.
    present: Callable[[TrainingData], Completion]
    size: Size
    enough: tuple[int, int]  # Counting stops at so many backtests and queries.
    continues: bool = True  # Whether its refit starts from the first network, or anew.

    def count(self, data: TrainingData, refits: bool) -> ModelTrainer | None:
        """Do all that needs no network. Return what does the rest, or None for too few queries."""
        enough = ENOUGH_TO_CONTINUE if refits and self.continues else self.enough
        found = lessons(self.examples(data), enough)
        if not (found or refits):
            return None
        return functools.partial(self._train, found, self.present(data))

    def _train(self, found: Lessons | None, complete: Completion, stage: Stage) -> Signal:
        earlier = WeightsId.of_phase(self.phases[0], "last")
        params = stage.workdir.weights.load(earlier) if stage.earlier else {}
        if found:
            training = found.training(params if self.continues else {}, self.size)
            params = stage.train(self.phases, self.title, *training)
        return complete(Network.of(params))
