"""The items that a search names: by their id, by a code in their text, or by a part of either."""

from typing import Any

import numpy as np

from rankcore.retrieval.bm25.lexicon import Lexicon
from rankcore.retrieval.bm25.sums import NO_SCORES, in_all
from rankcore.retrieval.requests import NO_ROWS
from rankcore.text import words

CODE_HOLDERS = 10  # What more items have is a size or a series, and names none.
VARIANTS = 50  # The most items that a part of an id, or a title, names.


def _by_id(lexicon: Lexicon, text: str) -> list[np.ndarray]:
    found = [pair for each in lexicon.scorer.segments for pair in each.with_id(text).items()]
    rows = [rows for _, rows in sorted(found, key=lambda pair: (pair[0] != text, pair[0]))]
    typed = lexicon.analyser.words(text) if rows and not words.is_code(text) else []
    if len(typed) == 1 and lexicon.holders(typed[0]):
        # An id such as 7 or POST yields to the items that have that word, unless it is one.
        return [np.intersect1d(each, lexicon.exact(typed[0]).rows) for each in rows]
    return rows


def _by_code(lexicon: Lexicon, text: str, whole: bool) -> np.ndarray:
    """Put the shortest text first, as BM25 would: a drill before the battery that fits it."""
    if not (code := words.as_code(text)):
        return NO_ROWS
    found = [segment.with_code(code, whole) for segment in lexicon.scorer.segments]
    rows, lengths = map(np.concatenate, zip(*found, strict=True))
    return rows[np.lexsort((rows, lengths))] if len(rows) <= CODE_HOLDERS else NO_ROWS


def _by_part_of_id(lexicon: Lexicon, text: str) -> np.ndarray:
    key = words.squeezed(text)
    found = [pair for each in lexicon.scorer.segments for pair in each.with_id_part(key, VARIANTS)]
    return np.array([row for _, row in sorted(found)[:VARIANTS]], np.int64)


def _with_all(lexicon: Lexicon, typed: list[str]) -> np.ndarray:
    return in_all([lexicon.exact(word).rows for word in typed], lexicon.scorer.size)


def named(lexicon: Lexicon, text: str) -> np.ndarray:
    """Return the rows that a search names, best first."""
    text = text.strip()
    found = [*_by_id(lexicon, text), _by_code(lexicon, text, whole=True)]
    # What an item's text says, such as `1000` or `t-shirt`, is not taken for a part of a name.
    if words.may_begin_id(text) and not len(_with_all(lexicon, lexicon.analyser.words(text))):
        found += [_by_part_of_id(lexicon, text), _by_code(lexicon, text, whole=False)]
    return np.array(list(dict.fromkeys(row for rows in found for row in rows.tolist())), np.int64)


def titled(lexicon: Lexicon, text: str, texts: Any) -> list[int]:
    """Return the rows whose whole text is the search, but for case, accents and punctuation."""
    typed = lexicon.analyser.words(text)
    # Few texts are as short as a search, so that is asked first.
    rarest = min(map(lexicon.exact, typed), key=len, default=NO_SCORES).rows
    alike = rarest[lexicon.scorer.lengths[rarest] == len(typed)]
    if not len(alike):
        return []
    rows = in_all([alike, _with_all(lexicon, typed)], lexicon.scorer.size)[:VARIANTS].tolist()
    return [row for row in rows if lexicon.analyser.words(texts[row].as_py()) == typed]
