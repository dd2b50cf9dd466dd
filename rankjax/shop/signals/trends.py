"""What sells now, and what is rising or falling."""

from typing import ClassVar, Self

import numpy as np

from rankcore.retrieval import visits
from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.facts import Facts, Reasons
from rankcore.retrieval.popularity import Popularity

NOW, USUALLY = 0.02, 0.3  # Half-lives, as shares of the log's visits.
PRIOR_VISITS = 3


def _recent_visits(data: TrainingData, half_life: float) -> np.ndarray:
    """Count each item's visits, by half less for each `half_life` of all visits since."""
    return visits.recency(data.visits.times, half_life) @ data.visits.items


class RecentPopularity(Popularity):
    """Scores an item by its recent visits, on a scale that does not depend on the log's length."""

    name: ClassVar[str] = "recent_popularity"
    title: ClassVar[str] = "Recent popularity"

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        counts = data.visits.lately(NOW) @ data.visits.items
        return cls.of_counts(counts / max(counts.mean(), 1e-9))

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.recent(row)]


class Trend(Popularity):
    """Scores an item by its recent visits over what its usual share would have brought.

    It lifts what is new or in season, and lowers what has run out, whatever past counts say.
    """

    name: ClassVar[str] = "trend"
    title: ClassVar[str] = "Trend"

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        now, usual = _recent_visits(data, NOW), _recent_visits(data, USUALLY)
        ratios = (now + PRIOR_VISITS) / (usual * now.sum() / max(usual.sum(), 1e-9) + PRIOR_VISITS)
        # An item without visits is typical, so that it cannot be told apart as held out.
        typical = np.median(ratios[usual > 0]) if usual.any() else 1
        return cls(np.where(usual > 0, ratios, typical).astype(np.float32))

    def reasons(self, facts: Facts, row: int) -> Reasons:
        return [facts.rising(row)]
