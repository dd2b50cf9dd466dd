"""Rules that hold for every request: a filter, blocked items, and items pinned to searches."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field

from rankcore.data import request_checks
from rankcore.data.tasks import Task
from rankcore.errors import UserError
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.filters import Conditions
from rankcore.retrieval.requests import NO_ROWS, Request
from rankcore.serving.schema import Fields, Filter, Hit, Ids

MAX_PINNED = 100  # Items for one query.
PINNED = "pinned"  # Its share of a score.


def _plain(query: str) -> str:
    return " ".join(query.casefold().split())


def _pins(given: Any) -> dict[str, list[str]]:
    if not isinstance(given, Mapping):
        raise UserError('pinned must be an object, such as {"tent": ["tent-1"]}.')
    return {
        request_checks.text(query, "pinned"): [
            request_checks.identifier(item, "pinned: an id")
            for item in request_checks.sequence(items, f"pinned: {query[:40]!r}", MAX_PINNED)
        ]
        for query, items in given.items()
    }


class Rules(Fields):
    """The rules as they are given. They may name items that the catalogue does not have yet."""

    filter: Filter = Field(default={})
    blocked: Ids = Field(default=[])
    pinned: Annotated[dict[str, list[str]], BeforeValidator(_pins)] = Field(default={})

    @classmethod
    def stored(cls, value: dict[str, Any]) -> Self:
        """Read rules that were checked before. Requests wait for this, and pins can be many."""
        return cls.read(value | {"pinned": {}}).model_copy(update={"pinned": value["pinned"]})

    @functools.cached_property
    def pinned_by_query(self) -> dict[str, list[str]]:
        """The pinned ids, whatever a query's case and spaces."""
        found: dict[str, list[str]] = {}
        for query, items in self.pinned.items():
            found.setdefault(_plain(query), []).extend(items)
        return found


@dataclasses.dataclass(frozen=True)
class InForce:
    """The rules in one catalogue's terms."""

    conditions: Conditions
    blocked: frozenset[str]
    allowed: np.ndarray | None  # A flag for each row; None allows all.
    pinned: Mapping[str, list[str]]
    rows: Mapping[str, int]

    @classmethod
    def of(cls, rules: Rules, catalogue: Catalogue) -> Self:
        """Raise UserError if the filter does not fit the catalogue's attributes."""
        try:
            conditions = catalogue.attributes.conditions(rules.filter)
        except UserError as error:
            raise UserError(f"The rules' {error}") from None
        allowed, rows = catalogue.attributes.allowed(conditions), catalogue.rows
        if blocked := [rows[item] for item in rules.blocked if item in rows]:
            allowed = np.ones(len(catalogue.origin), bool) if allowed is None else allowed.copy()
            allowed[blocked] = False
        return cls(conditions, frozenset(rules.blocked), allowed, rules.pinned_by_query, rows)

    def confined(self, allowed: np.ndarray | None) -> np.ndarray | None:
        """Flag the rows that both a request and the rules allow."""
        if allowed is None or self.allowed is None:
            return self.allowed if allowed is None else allowed
        return allowed & self.allowed

    def pins(self, request: Request) -> np.ndarray:
        """Return the rows that are pinned to a search, whether or not it permits them."""
        if request.task != Task.SEARCH or not (items := self.pinned.get(_plain(request.text))):
            return NO_ROWS
        return np.array([self.rows[i] for i in dict.fromkeys(items) if i in self.rows], np.int64)


def pinned_first(rows: np.ndarray, ranking: Ranking) -> Ranking:
    """Put rows before a ranking that lacks them, with falling scores above all of its own."""
    if not len(rows):
        return ranking
    scores = ranking.scores.max(initial=0) + np.arange(len(rows), 0, -1, dtype=np.float32)
    return Ranking(np.append(rows, ranking.rows), np.append(scores, ranking.scores))


def explain_pinned(hits: list[Hit]) -> None:
    for hit in hits:
        hit["shares"], hit["reasons"] = {PINNED: hit["score"]}, ["chosen by the shop"]
