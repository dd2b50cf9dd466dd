"""The catalogue's words that a typed word may stand for."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rankcore.retrieval.bm25.scoring import Scorer
from rankcore.retrieval.bm25.sums import NO_SCORES, Scores, flagged, in_all
from rankcore.retrieval.requests import NO_ROWS
from rankcore.text import words

MAX_LETTERS = 32  # A longer word is taken as it stands.
EDITS_FROM = (4, 6)  # The letters that a word needs for one edit, and for two.
RARE = 3  # A word of so few items may be the catalogue's own misspelling.
COMPLETIONS, COMPLETIONS_TRIED = 16, 256
HALF_LETTERS = 3  # A shorter half, as in `usbc`, would fit too many words by chance.
# The share of the rarer half's items that have the other half too. From LINKED a short half is
# believed, and from BOUND the halves are another spelling of the word, as `wi-fi` is of `wifi`.
LINKED, BOUND = 0.1, 0.5


class Split(NamedTuple):
    """Two words that one may have been run together from."""

    halves: tuple[str, ...] = ()
    rows: np.ndarray = NO_ROWS  # The items that have both.
    bound: bool = False


def mendable(word: str) -> bool:
    return len(word) <= MAX_LETTERS and words.is_spelt(word)


@dataclasses.dataclass(frozen=True)
class Lexicon:
    """Looks up words, where the scorer knows only their stems."""

    scorer: Scorer
    analyser: words.Analyser

    def exact(self, word: str) -> Scores:
        return self.scorer.term(self.analyser.stem(word))

    def holders(self, word: str) -> int:
        """Count the items that have the word."""
        return len(self.exact(word))

    def near(self, word: str) -> dict[str, int]:
        """Return the more common words that a rare one may be a misspelling of, with the edits."""
        holders, edits = self.holders(word), sum(len(word) >= least for least in EDITS_FROM)
        if holders > RARE or not edits or not mendable(word):
            return {}
        return {
            near: distance
            for segment in self.scorer.segments
            for near, distance in segment.vocabulary.near(word, edits).items()
            if self.holders(near) > holders
        }

    def completions(self, prefix: str, earlier: Sequence[str]) -> dict[str, int]:
        """Return the most used other words that begin so, and how many items have each.

        They are those that go with the earlier words, if any do.
        """
        uses: collections.Counter[str] = collections.Counter()
        for segment in self.scorer.segments:
            uses.update(segment.completions(prefix, COMPLETIONS_TRIED))
        stem, size = self.analyser.stem, self.scorer.size
        tried = [word for word, _ in uses.most_common(COMPLETIONS_TRIED)]
        if not (others := [word for word in tried if stem(word) != stem(prefix)]):
            return {}
        known = [scores.rows for scores in map(self.exact, earlier) if len(scores)]
        if len(context := in_all(known, size)):
            flags = flagged(context, size)
            counts = ((word, int(flags[self.exact(word).rows].sum())) for word in others)
            if found := dict(itertools.islice((pair for pair in counts if pair[1]), COMPLETIONS)):
                return found
        # Without items to go by, 193 is no more 1930 than it is 194.
        likeliest = tried[:COMPLETIONS] if mendable(prefix) else []
        held = ((word, self.holders(word)) for word in likeliest if word in others)
        return {word: holders for word, holders in held if holders}

    def split(self, word: str) -> Split:
        """Return the likeliest two words, both more common than this one, that it is made of."""
        if not mendable(word) or len(word) < HALF_LETTERS:
            return Split()
        holders, found = self.holders(word), {}
        for cut in range(1, len(word)):
            halves = word[:cut], word[cut:]
            # The longer half is the less likely to be a word, so it is looked up first.
            longer, shorter = halves if 2 * cut > len(word) else halves[::-1]
            if self.holders(longer) > holders and self.holders(shorter) > holders:
                rows = in_all([self.exact(half).rows for half in halves], self.scorer.size)
                rarer = min(map(self.holders, halves))
                short = len(shorter) < HALF_LETTERS
                if len(rows) >= rarer * (BOUND if holders > RARE else LINKED * short):
                    found[len(rows), rarer] = Split(halves, rows, len(rows) >= BOUND * rarer)
        return found[max(found)] if found else Split()

    def joined(self, first: str, second: str) -> Scores:
        """Return the scores of the one word that two may have been split from."""
        whole, stem = first + second, self.analyser.stem
        return self.exact(whole) if mendable(whole) and stem(whole) != stem(first) else NO_SCORES
