"""What a user's next visit will hold, by a network over their rhythm and each item's fortunes.

Axes: V visits of a history, C candidates, F features.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np

from rankcore.signals import visits as visiting
from rankcore.signals.backtested import pasts
from rankcore.signals.backtested.network import Examples, Network
from rankcore.signals.backtested.pasts import PACES, Clock, Past
from rankcore.signals.base import SILENCE, Change, Evidence, Proposal, among, top
from rankcore.signals.forecast import DECAY, Forecast
from rankcore.signals.links import Links, nearest
from rankcore.signals.repeats import Staples
from rankcore.signals.requests import RECOMMEND, Histories, History, Request

ITEMS = 5000  # The most chosen ones, which are candidates beside the user's own.
CANDIDATES, OWN = 112, 64  # So that some are left for a request that wants no repeats.
USERS_OF_A_BACKTEST, HISTORY = 3000, 2000
SOON = 0.05  # How long after the log's end a next visit comes, as an age.


def _rhythm(had_VxC: np.ndarray, ages_V: np.ndarray, sizes_V: np.ndarray) -> list[np.ndarray]:
    """[C] each: how often, how lately and how regularly the user had the item."""
    lags = np.arange(len(ages_V))[::-1]
    count, ever = had_VxC.sum(0), had_VxC.any(0)
    first, last = had_VxC.argmax(0), len(lags) - 1 - had_VxC[::-1].argmax(0)
    gap = ever * (ages_V[first] - ages_V[last]) / np.maximum(count - 1, 1)
    small = 1 / (1 + sizes_V / visiting.LARGE)
    weightings = [0.97**lags, 0.9**lags * small, 0.9**lags * (1 - small)]
    weightings += [0.5 ** (ages_V / half_life) for half_life in (0.07, 0.3)]
    return [
        *(weights @ had_VxC / (weights.sum() + 0.5) for weights in weightings),
        count,
        count / (lags[first] + 2),
        ever * (lags[last] + 1),
        ever * ages_V[last],
        gap,
        (count > 1) * (ages_V[last] + SOON) / (gap + SOON),
    ]


@dataclasses.dataclass(frozen=True)
class _Knowledge:
    """What a past says about items."""

    clock: Clock
    forecast: Forecast
    traits: np.ndarray  # [items, F]
    common: np.ndarray
    alike: Links  # By text, among `common`.

    @classmethod
    def of(cls, past: Past) -> Self:
        evidence, common = past.evidence, visiting.commonest(past.chances(PACES[-2]), ITEMS)
        traits = np.column_stack([past.traits, Staples.fit(evidence).rates[:-1]])
        vectors = evidence.vectors[common]
        alike = nearest(vectors @ vectors.T, 30, sharpness=8, shares=False)
        links = Links.among(common, alike, len(traits))
        return cls(past.clock, Forecast.fit(evidence), traits, common, links)

    def _candidates(self, history: History) -> tuple[np.ndarray, list[np.ndarray]]:
        """The best by a rule of thumb, and the scores that it read."""
        own, shares = visiting.habits(history, DECAY)
        own, shares = own[own < len(self.traits)], shares[own < len(self.traits)]
        rows, request = np.union1d(self.common, own), Request(RECOMMEND, "", history=history)
        (forecast,) = self.forecast.propose([request], 1)
        (alike,) = self.alike.propose([request], [(own, shares)], 1)
        scores = [forecast.score(rows), alike.score(rows)]
        _, now, _, usual = self.traits[rows, : len(PACES)].T
        rough, places = scores[0] + 0.02 * scores[1] + 0.2 * now, np.searchsorted(rows, own)
        rough[places] += 0.3 * shares
        rough *= np.sqrt((now + usual.mean() / 3) / (usual + usual.mean() / 3))
        rough[places[np.argsort(-rough[places])[OWN:]]] = -1
        best = top(rows, rough, min(CANDIDATES, len(self.common)))
        return rows[best], [each[best] for each in scores]

    def described(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """The candidates [C], and their features [C, F]."""
        rows, scores = self._candidates(history)
        times, visit, sizes = np.unique(history.times, return_inverse=True, return_counts=True)
        had, ages = np.zeros((len(times), len(rows)), bool), self.clock(times)
        line, candidate = np.nonzero(history.items[:, None] == rows)
        had[visit[line], candidate] = True
        again = len(history) - len(np.unique(history.items))
        loyalty = (again + 2) / (len(history) - sizes[0] + 6)
        user = len(times), ages[0], ages[-1], sizes.mean(), sizes[-1], loyalty
        columns = np.broadcast_arrays(*scores, *_rhythm(had, ages, sizes), *user)
        return rows, np.column_stack([*columns, self.traits[rows]]).astype(np.float32)


def _examples(evidence: Evidence) -> Iterator[Examples]:
    """Each returning user's first visit after the past."""
    for past, later in pasts.backtests(evidence):
        users, firsts = np.unique(later.users, return_index=True)
        firsts = firsts[(users >= 0) & np.isin(users, past.visits.users)]
        if not len(firsts):
            continue
        usable = np.zeros(len(evidence.events.item), bool)
        usable[past.evidence.known] = True
        histories = Histories.of(evidence.items, evidence.events, usable)
        knowledge, features, gains = _Knowledge.of(past), [], []
        for visit in np.random.default_rng(0).permutation(firsts)[:USERS_OF_A_BACKTEST]:
            history = histories.before(later.users[visit], np.inf, HISTORY)
            rows, described = knowledge.described(history)
            wanted = later.items_of(visit)
            features.append(described)
            gains.append(np.isin(rows, wanted) * pasts.hit_values(np.array(len(wanted))))
        yield Examples(np.stack(features), np.stack(gains))


@dataclasses.dataclass(frozen=True)
class Outlook:
    """Silent if the log has too few returning users to learn from."""

    name: ClassVar[str] = "outlook"

    network: Network | None = None
    knowledge: _Knowledge | None = None

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        network = Network.fit(_examples(evidence))
        return cls(network, _Knowledge.of(Past.whole(evidence))) if network else cls()

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        for request in requests:
            if self.network and self.knowledge and request.task == RECOMMEND and request.history:
                rows, features = self.knowledge.described(request.history)
                order = np.argsort(rows)
                yield among(request, rows[order], self.network(features)[order], depth)
            else:
                yield SILENCE

    def update(self, change: Change) -> Self:
        return self
