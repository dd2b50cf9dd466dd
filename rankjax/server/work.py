"""Estimates a call's work before any is done, in units of one short search, and cuts it up."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from rankcore.data import request_checks
from rankcore.serving.schema import DEFAULT_K
from rankjax.server import bodies

T = TypeVar("T")
SHORT, SLICE = 12, 36  # A call of more than the first is long, and is done in slices of the second.
MAX_WORK, MAX_RESULTS, MAX_CANDIDATES = 10_000, 50_000, 5_000  # Of one call.
CHARACTERS, ENTRIES, RESULTS = 200, 50, 25  # So many make a unit.
COSTLY = ("user_id", "history", "session", "group_by", "explain", "facets")  # Two units each.
EXPLAINED = 5  # An explained result counts so many times.


def of_text(text: str) -> float:
    """Return the work of encoding a text. A short one is a fraction of a search."""
    return 0.25 + len(text) / CHARACTERS


def entries(value: Any) -> int:
    """Count the entries of a list or an object, and of those within it."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + entries(each) for each in inner)


def _length(line: dict[str, Any], field: str) -> int:
    return len(line[field]) if isinstance(line.get(field), list) else 0


def _results(line: dict[str, Any]) -> float:
    k, offset = (
        n
        if isinstance(n := line.get(field), int | float) and 0 < n <= request_checks.MAX_RESULTS
        else 0
        for field in ("k", "offset")
    )
    return offset + (k or _length(line, "candidates") or DEFAULT_K)


def _of_line(line: dict[str, Any]) -> float:
    lists = [each for name, each in line.items() if isinstance(each, list) and name != "id"]
    texts = [line.get("request")]
    if "task" not in line:  # UniTRec reads each candidate beside the whole history.
        texts += [text for each in lists for text in each]
    characters = sum(len(text) for text in texts if isinstance(text, str))
    results = _results(line) * (EXPLAINED if line.get("explain") else 1)
    return (
        1
        + 2 * sum(bool(line.get(field)) for field in COSTLY)
        + characters / CHARACTERS
        + (sum(map(len, lists)) + entries(line.get("filter")) + entries(line.get("id"))) / ENTRIES
        + (results / RESULTS if "task" in line else _length(line, "candidates"))
    )


def of_lines(lines: Sequence[Any]) -> list[float]:
    """Return each line's work, or refuse too much. A bad line is the predictor's to name."""
    if len(lines) > MAX_WORK:
        raise bodies.too_much("units of work in one call", MAX_WORK)
    objects = [line if isinstance(line, dict) else {} for line in lines]
    if sum(map(_results, objects)) > MAX_RESULTS:
        raise bodies.too_much("results for one call", MAX_RESULTS)
    if sum(_length(line, "candidates") for line in objects) > MAX_CANDIDATES:
        raise bodies.too_much("candidates in one call", MAX_CANDIDATES)
    if sum(costs := list(map(_of_line, objects))) > MAX_WORK:
        raise bodies.too_much("units of work in one call, each about one search", MAX_WORK)
    return costs


def slices(parts: list[T], costs: Sequence[float]) -> Iterator[list[T]]:
    """Yield runs of parts of at most a slice's work, or else single ones."""
    start, total = 0, 0.0
    for at, cost in enumerate(costs):
        if at > start and total + cost > SLICE:
            yield parts[start:at]
            start, total = at, 0
        total += cost
    yield parts[start:]
