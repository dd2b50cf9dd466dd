"""TREC run and qrels files that other tools rescore to our numbers."""

import functools
import re
import urllib.parse
from collections.abc import Iterable, Sequence

import numpy as np

from rankcore.io import files


def escape(identifier: str, percent: bool = True) -> str:
    """Percent-encode what would split a field or open a comment. `unquote` undoes it.

    A test collection's ids keep their `percent` signs, as its own qrels spell them.
    """
    pattern = r"^#|[\s\x00-\x1f]" + "|%" * percent
    return re.sub(pattern, lambda match: urllib.parse.quote(match[0]), identifier)


def untied(scores: np.ndarray) -> np.ndarray:
    """Make scores descend strictly in float32, since trec_eval breaks ties its own way."""
    scores = scores.astype(np.float32)
    if np.any(scores[1:] >= scores[:-1]):
        for at in range(1, len(scores)):
            scores[at] = min(scores[at], np.nextafter(scores[at - 1], np.float32(-np.inf)))
    return scores


def write_run(
    path: files.Path, queries: Iterable[tuple[str, Sequence[str], np.ndarray]], percent: bool = True
) -> None:
    """Write each query's id, with its items' ids and scores, best first."""
    escaped = functools.cache(functools.partial(escape, percent=percent))
    with files.writing(path) as file:
        for query, items, scores in queries:
            ranked = enumerate(zip(items, untied(scores).tolist(), strict=True), 1)
            name = escaped(query)
            lines = (
                f"{name} Q0 {escaped(item)} {rank} {s:.9g} rankjax\n" for rank, (item, s) in ranked
            )
            file.write("".join(lines).encode())


def write_qrels(
    path: files.Path, queries: Iterable[tuple[str, Sequence[str]]], gains: Sequence[np.ndarray] = ()
) -> None:
    """Write each query's relevant items, with their `gains` if it is a graded test collection."""
    with files.writing(path) as file:
        for at, (query, items) in enumerate(queries):
            graded = zip(items, gains[at] if gains else [1] * len(items), strict=True)
            name = escape(query, not gains)
            lines = (f"{name} 0 {escape(item, not gains)} {gain:g}\n" for item, gain in graded)
            file.write("".join(lines).encode())
