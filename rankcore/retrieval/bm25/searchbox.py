"""Reads a search as shoppers type it: unfinished, misspelt or wrongly spaced."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz.distance import Indel

from rankcore.retrieval.bm25.lexicon import HALF_LETTERS, RARE, Lexicon, Split
from rankcore.retrieval.bm25.sums import NO_SCORES, Scores, in_all
from rankcore.retrieval.memo import lazy
from rankcore.retrieval.requests import NO_ROWS
from rankcore.text import words

MAX_WORDS = 32  # A longer search is taken as it stands.
# The worth of a guess, where the typed word's is 1.
EDIT, DOUBT = 0.7, 0.6  # For each edit, and where the catalogue has the typed word too.
LONG_WORD = 9  # Two slips in a shorter word more likely make another word.
LIKELIER = 10  # A rare word is taken for the beginning of one that has so many times its items.

Dictionary = Callable[[str], bool]  # Knows words of the language that the catalogue may lack.


class Word(NamedTuple):
    """A typed word, and what else may be meant by it."""

    typed: str
    holders: int  # The items that have it.
    near: Mapping[str, int] = {}  # With their edits.
    completions: Mapping[str, int] = {}  # With the items that have them beside the earlier words.
    split: Split = Split()
    joined: np.ndarray = NO_ROWS  # The items that have it and a neighbour as one word.

    @property
    def unfinished(self) -> bool:
        """Whether a completion is likelier than the word itself."""
        most = max(self.completions.values(), default=-1)
        return self.holders <= RARE and most >= LIKELIER * self.holders


class Reading(NamedTuple):
    """What a search is taken to mean."""

    text: str  # In the catalogue's words, with an unfinished one completed.
    corrected: str | None  # With only its mistakes mended, if it has any.
    rows: np.ndarray  # The items that have every word, or that it names.


def _doubts(typed: str, guess: str, edits: int) -> int:
    """Count the ways in which a guess is unlike a slip, which is small and spares the start."""
    other_start = guess[0] != typed[0] and guess[:2] != typed[1::-1]
    other_letters = edits > 1 and Indel.distance(sorted(typed), sorted(guess)) > 1
    return other_start + (other_letters and len(guess) < LONG_WORD)


@dataclasses.dataclass(frozen=True)
class Search:
    """A search's words, with the guesses about each."""

    lexicon: Lexicon
    text: str
    words: list[Word]
    joined: list[Scores]  # Of each two neighbouring words as one.

    @classmethod
    def as_written(cls, lexicon: Lexicon, text: str) -> Self:
        typed = lexicon.analyser.words(text)
        return cls(lexicon, text, [Word(word, lexicon.holders(word)) for word in typed], [])

    @classmethod
    def forgiven(cls, lexicon: Lexicon, text: str) -> Self:
        typed = lexicon.analyser.words(text)
        if not 0 < len(typed) <= MAX_WORDS:
            return cls.as_written(lexicon, text)
        joined = list(itertools.starmap(lexicon.joined, itertools.pairwise(typed)))
        read = []
        for word, sides in zip(
            typed, itertools.pairwise([NO_SCORES, *joined, NO_SCORES]), strict=True
        ):
            split, rows = lexicon.split(word), np.concatenate([side.rows for side in sides])
            near = {} if split.bound else lexicon.near(word)
            read.append(Word(word, lexicon.holders(word), near, split=split, joined=rows))
        if not text[-1].isspace():
            read[-1] = read[-1]._replace(completions=lexicon.completions(typed[-1], typed[:-1]))
        return cls(lexicon, text, read, joined)

    def _parts_of(self, word: Word) -> list[Scores]:
        lexicon, stem = self.lexicon, self.lexicon.analyser.stem
        if not (word.near or word.completions or word.split.halves):
            return [lexicon.exact(word.typed)]
        doubt = DOUBT if word.holders and not word.unfinished else 1
        guesses = {near: EDIT**edits for near, edits in word.near.items()}
        if word.unfinished:  # `cand` is more often on its way to `candle` than a slip for `can`.
            guesses = {near: DOUBT * worth for near, worth in guesses.items()}
        guesses |= dict.fromkeys(word.completions, 1)
        worths = {
            stem(guess): doubt * guesses[guess]
            for guess in sorted(guesses, key=lambda g: guesses[g])
        }
        if word.unfinished:
            return [lexicon.scorer.any_of(None, worths | {stem(word.typed): 1})]
        halves = [lexicon.exact(half).times(DOUBT) for half in word.split.halves]
        if word.holders > RARE or any(len(half) < HALF_LETTERS for half in word.split.halves):
            halves = [half.only(word.split.rows).times(doubt) for half in halves]
        return [lexicon.scorer.any_of(stem(word.typed), worths), *halves]

    @lazy
    def parts(self) -> list[Scores]:
        """The scores whose sum is an item's."""
        return self.joined + [part for word in self.words for part in self._parts_of(word)]

    def _guess(self, word: Word, is_word: Dictionary | None) -> str:
        """Return the guess at a word that best fits the other words, or else the word itself."""
        lexicon = self.lexicon
        others = lexicon.scorer.total([lexicon.exact(w.typed) for w in self.words if w is not word])
        # `drill` is no slip for `frill`, and only other words can outweigh one such doubt.
        spare = bool(len(others)) - is_word(word.typed) if is_word else math.inf

        def merit(rows: np.ndarray, worth: float) -> tuple[float, int]:
            support = others.at(rows).max(initial=0) if len(others) else len(rows) > 0
            return worth * support, len(rows)

        merits = {
            guess: merit(lexicon.exact(guess).rows, EDIT**edits)
            for guess, edits in sorted(word.near.items())
            if _doubts(word.typed, guess, edits) <= spare
        }
        believed = word.split.rows if spare >= 0 or word.split.bound else NO_ROWS
        merits[" ".join(word.split.halves)] = merit(believed, DOUBT)
        best = max(merits, key=merits.__getitem__)
        if word.unfinished:
            ending = max(word.completions, key=word.completions.__getitem__)
            rivalled = merits[best][0] > merit(lexicon.exact(ending).rows, 1)[0]
            return best if rivalled and not word.holders else ending
        return best if merits[best][0] else word.typed

    def _written(self, meant: list[str]) -> str:
        """Return the text with these words in place of the typed ones."""
        pairs = zip((word.typed for word in self.words), meant, strict=True)

        def rewritten(piece: re.Match[str]) -> str:
            text = piece[0]
            for old, new in itertools.islice(pairs, len(self.lexicon.analyser.words(text))):
                if new != old:
                    before, found, after = words.folded(text).rpartition(old)
                    text = before + new + after if found else text
            return text

        return re.sub(r"\S+", rewritten, self.text)

    def reading(self, is_word: Dictionary | None) -> Reading:
        """Settle on a meaning. Without a dictionary to doubt them by, any guess is believed."""
        lexicon, mended, meant, holders = self.lexicon, [], [], []
        for word in self.words:
            if word.unfinished:
                whole = bool(word.holders and is_word and is_word(word.typed))
            else:
                whole = bool(word.holders or (is_word and len(word.joined)))
            guess = word.typed if whole else self._guess(word, is_word)
            meant.append(guess)
            mended.append(word.typed if guess in word.completions else guess)
            # `door` is a word, but a doormat must not vanish at the fourth letter of its name.
            found = [lexicon.exact(each).rows for each in (mended[-1], *word.completions)]
            split = word.split.rows if " " in guess or word.split.bound else NO_ROWS
            holders.append(np.concatenate([*found, word.joined, split]))
        typed, size = [word.typed for word in self.words], lexicon.scorer.size
        corrected = None if mended == typed else self._written(mended)
        text = self.text if meant == typed else self._written(meant)
        return Reading(text, corrected, in_all(holders, size))
