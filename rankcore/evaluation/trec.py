"""TREC run and qrels files that other tools rescore to our numbers."""

import re
import urllib.parse
from collections.abc import Iterable, Sequence

import numpy as np

from rankcore.io import files


def escape(identifier: str) -> str:
    """Percent-encodes what would split a field or open a comment. `unquote` undoes it."""
    return re.sub(r"^#|[\s%\x00-\x1f]", lambda match: urllib.parse.quote(match[0]), identifier)


def untied(scores: np.ndarray) -> np.ndarray:
    """Descending scores made strictly so in float32, since trec_eval breaks ties its own way."""
    scores = scores.astype(np.float32)
    if np.any(scores[1:] >= scores[:-1]):
        for at in range(1, len(scores)):
            scores[at] = min(scores[at], np.nextafter(scores[at - 1], np.float32(-np.inf)))
    return scores


def write_run(path: files.Path, queries: Iterable[tuple[str, Sequence[str], np.ndarray]]) -> None:
    """From each query's id, and its items' ids and scores, best first."""
    with files.writing(path) as file:
        for query, items, scores in queries:
            ranked = enumerate(zip(items, untied(scores).tolist(), strict=True), 1)
            name = escape(query)
            lines = (
                f"{name} Q0 {escape(item)} {rank} {s:.9g} rankjax\n" for rank, (item, s) in ranked
            )
            file.write("".join(lines).encode())


def write_qrels(path: files.Path, queries: Iterable[tuple[str, Sequence[str]]]) -> None:
    with files.writing(path) as file:
        for query, items in queries:
            file.write("".join(f"{escape(query)} 0 {escape(item)} 1\n" for item in items).encode())
