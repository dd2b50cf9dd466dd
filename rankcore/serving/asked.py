"""A line as a catalogue's predictor has read it."""

from typing import NamedTuple

import numpy as np

from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.filters import Conditions
from rankcore.retrieval.requests import NO_ROWS, Request
from rankcore.serving import rules
from rankcore.serving.schema import CatalogueLine


class RankOptions(NamedTuple):
    """How a request is ranked. Requests that agree in this are ranked together."""

    k: int
    offset: int
    group_by: str | None
    explain: bool
    signal: str | None  # Ranks by it alone.


class Asked(NamedTuple):
    """A line in one catalogue's terms."""

    request: Request
    options: RankOptions
    conditions: Conditions
    candidates: np.ndarray | None  # The only rows to rank.
    unknown: list[str]  # The candidates that the catalogue has never had.
    line: CatalogueLine
    pinned: np.ndarray = NO_ROWS  # The rows that the rules put first.
    hits_only: bool = False  # The caller reads nothing else, so the matches are not examined.

    def shown(self, ranking: Ranking) -> Ranking:
        """Return the results up to the end of the line's page, the pinned ones first."""
        options = self.options
        if options.signal not in (None, Dense.name):  # It scores 0 where it has found nothing.
            ranking = ranking.take(ranking.scores != 0)
        return rules.pinned_first(self.pinned, ranking).take(slice(options.offset + options.k))
