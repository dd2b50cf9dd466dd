"""Buy it again: the share of a user's visits that had the item."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

from rankcore.signals import visits
from rankcore.signals.base import Change, Evidence, Proposal, among
from rankcore.signals.requests import Request


@dataclasses.dataclass(frozen=True)
class Repeats:
    name: ClassVar[str] = "repeats"

    decay: float = 0.85

    @classmethod
    def fit(cls, evidence: Evidence) -> Self:
        return cls()

    def propose(self, requests: Sequence[Request], depth: int) -> Iterator[Proposal]:
        return (among(each, *visits.habits(each.history, self.decay), depth) for each in requests)

    def update(self, change: Change) -> Self:
        return self
