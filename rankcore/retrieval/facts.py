"""What is true of a request's results, in a shopper's words. Signals choose their reasons here.

Each fact is a function of a result's catalogue row, and is None where it does not hold.
"""

import dataclasses
import string
import textwrap
from collections.abc import Callable, Sequence

import numpy as np

from rankcore.config.lexical import Keywords
from rankcore.data.kinds import Kind
from rankcore.data.schema import Items
from rankcore.data.tasks import Task
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.memo import lazy
from rankcore.retrieval.requests import History, Request
from rankcore.retrieval.tallies import ACTS, BUYING, Counts, Groups, Partners, Tally
from rankcore.text import words

Reasons = Sequence[str | None]
DECAY, ANCHORS = 0.8, 50  # Of a history's visits, and how many of its items may be named.
RISE = 1.5  # By so much an item's share of the visits must have grown.
WORDS, TITLE_LETTERS = 3, 48  # The most that is quoted.
PICKED = {Task.SEARCH: "after this search", Task.SIMILAR: "as an alternative"}


def _listed(texts: Sequence[str]) -> str:
    *others, last = (f"'{text}'" for text in texts)
    return f"{', '.join(others)} and {last}" if others else last


@dataclasses.dataclass(frozen=True)
class Facts:
    """The facts about one request's results."""

    request: Request
    wording: str  # The request's text, with its spelling corrected.
    history: History  # All of the asker's, of which a model may read only the end.
    items: Items
    origin: np.ndarray  # Each item's row in `counts`, or -1.
    keywords: Keywords
    counts: Counts
    is_near: Callable[[int], bool]  # Whether an item's vector is near enough to fit a search.
    _partners: dict[int, Partners] = dataclasses.field(default_factory=dict)

    def title(self, row: int) -> str:
        """Return the start of an item's text, in quotation marks."""
        text = self.items.texts[int(row)].as_py()
        short = textwrap.shorten(text[: 2 * TITLE_LETTERS], TITLE_LETTERS, placeholder="…")
        return f"“{text[:TITLE_LETTERS] + '…' if short == '…' else short}”"

    @lazy
    def anchors(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and weights of the request's items, or else of the history's latest ones."""
        if self.request.task != Task.RECOMMEND:
            return np.array(self.request.items, int), np.ones(len(self.request.items))
        habits = Habits([self.request.history])
        rows, weights = habits.items_P, habits.shares(DECAY)
        strongest = np.argsort(-weights, kind="stable")[:ANCHORS]
        return rows[strongest], weights[strongest]

    @lazy
    def _terms(self) -> set[str]:
        return set(words.analyser_for(self.keywords).terms(self.wording))

    def words(self, row: int) -> str | None:
        """Quote the item's words that the request has, as the item spells them."""
        analyser, found = words.analyser_for(self.keywords), {}
        telling = words.analyser_for(dataclasses.replace(self.keywords, analyser="basic")).words
        for piece in self.items.texts[row].as_py().lower().split():
            parts = analyser.words(piece)
            shared = [part for part in parts if analyser.stem(part) in self._terms]
            for word in [piece.strip(string.punctuation)] if shared == parts != [] else shared:
                if telling(word):  # It is no stop word.
                    found[tuple(analyser.terms(word))] = word
        if not found:
            return None
        quoted = _listed(list(found.values())[:WORDS])
        return f"matches {quoted}" if self.request.task == Task.SEARCH else f"also says {quoted}"

    def own(self, row: int) -> str | None:
        """Say what the asker has done with the item."""
        past = self.history[self.history.items == row]
        for act in ACTS:
            kinds = past.kinds[happened := np.isin(past.kinds, act.kinds)]
            if len(kinds) and (kinds == Kind.CART).all():
                return "you put it in your basket"
            if count := len(np.unique(past.times[happened], equal_nan=False)):
                often = {1: "before", 2: "twice"}.get(count, f"{count:,} times")
                return f"you {act.did} it {often}"
        return None

    def _tallies(self, row: int) -> Sequence[Tally]:
        return self.counts.tallies if self.origin[row] >= 0 else ()

    def _partner(self, groups: Groups, row: int) -> tuple[int, int]:
        """Return the anchor that shares most groups with the item, and how many, or 0."""
        rows, weights = self.anchors
        if not (known := self.origin[rows] >= 0).any():
            return row, 0
        if id(groups) not in self._partners:
            self._partners[id(groups)] = Partners(groups, self.origin[rows[known]], weights[known])
        place, count = self._partners[id(groups)].best(self.origin[row])
        return rows[known][place], count

    def together(self, row: int) -> str | None:
        """Count the visits, or else the customers, that had the item with one of the asker's."""
        for tally in self._tallies(row):
            act, alone = tally.act, len(self.request.items) == 1
            partner, count = self._partner(tally.visits, row)
            if count:
                company = "together" if alone else f"with {self.title(partner)}"
                return f"{act.done} {company} in {count:,} {act.visits}"
            partner, count = self._partner(tally.customers, row)
            if count:
                both = "both" if alone else f"both this and {self.title(partner)}"
                return f"{count:,} customers {act.did} {both}"
        return None

    def picked(self, row: int) -> str | None:
        """Count how often the item was picked for this very request."""
        request, picks = self.request, self.counts.picks
        if not picks or self.origin[row] < 0 or request.task == Task.RECOMMEND:
            return None
        searched = request.task == Task.SEARCH
        asked = request.text if searched else self.origin[np.array(request.items)].tolist()
        count = picks.count(request.task, asked, self.origin[row])
        purpose = PICKED.get(Task(request.task), "as an addition")
        return f"picked {count:,} times {purpose}" if count else None

    def popular(self, row: int) -> str | None:
        """Count the item's visits, if it has more than the average item."""
        for tally in self._tallies(row):
            if (count := tally.ever(self.origin[row])) > tally.typical:
                return f"popular: {tally.act.done} {count:,} times"
        return None

    def recent(self, row: int) -> str | None:
        """Count the item's visits among the log's last ones."""
        for tally in self._tallies(row):
            if count := tally.recently(self.origin[row]):
                act = tally.act
                return f"{act.done} in {count:,} of the last {tally.lately:,} {act.visits}"
        return None

    def rising(self, row: int) -> str | None:
        """Say that the item's share of the visits has grown."""
        for tally in self._tallies(row):
            now, ever = tally.recently(self.origin[row]), tally.ever(self.origin[row])
            if now and now / tally.lately >= RISE * (ever - now) / tally.earlier:
                return "selling fast lately" if tally.act == BUYING else "drawing interest lately"
        return None

    def plain(self, row: int) -> Reasons:
        """Return the facts that stand in for a signal without wording, such as a network."""
        if self.request.task == Task.SEARCH:
            return [self.picked(row) or self.words(row), self.own(row)]
        found = [self.own(row), self.picked(row) or self.together(row)]
        return found if any(found) else [self.words(row) or self.recent(row)]
