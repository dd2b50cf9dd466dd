"""Checks of one `predict` request. The limits lie well above real use, and are checked first."""

import re
import reprlib
from collections.abc import Set
from typing import Any

import numpy as np

from rankcore.errors import UserError

MAX_HISTORY = 10_000
MAX_CANDIDATES = 100_000
MAX_RESULTS = 10_000
MAX_BASKET = 1000
MAX_LISTED = 10_000  # Of `exclude`, and of one attribute's values in a `filter`.
COLLECTIONS = (list, tuple, Set, np.ndarray)
SURROGATE = re.compile("[\ud800-\udfff]")


def shown(value: Any) -> str:
    """Abridge a user's value for a message, however long or deep it is."""
    return repr(value[:80]) if isinstance(value, str) else reprlib.repr(value)


def text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{field} must be text, not {shown(value)}.")
    if not value.isascii() and SURROGATE.search(value):
        raise UserError(f"{field} holds half of a character: it was cut inside an emoji, perhaps.")
    return value


def flag(value: Any, field: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UserError(f"{field} must be true or false, not {shown(value)}.")
    return bool(value)


def _is_whole(value: Any) -> bool:
    """Tell a whole number, which Pandas writes as 7.0 in a column with gaps."""
    if isinstance(value, float | np.floating):
        return float(value).is_integer() and abs(float(value)) < 2**53
    return hasattr(value, "__index__") and not isinstance(value, bool) and not np.ndim(value)


def identifier(value: Any, field: str) -> str:
    """Read an id, which JSON may carry as a whole number."""
    return str(int(value)) if _is_whole(value) else text(value, field).strip()


def unfloated(name: str) -> str:
    """Return the id "2" for a "2.0" that Pandas wrote."""
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


def user(value: Any) -> str | None:
    """Read a user's id, or return None for a guest, whom Pandas writes as NaN."""
    is_guest = value is None or (isinstance(value, float | np.floating) and np.isnan(value))
    return None if is_guest else identifier(value, "user_id")


def count(value: Any, field: str, low: int) -> int:
    if not _is_whole(value) or not low <= value <= MAX_RESULTS:
        limits = f"from {low} to {MAX_RESULTS:,}"
        raise UserError(f"{field} must be a whole number {limits}, not {shown(value)}.")
    return int(value)


def sequence(value: Any, field: str, limit: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise UserError(f"{field} must be a list, not {shown(value)}.")
    if len(value) > limit:
        raise UserError(f"{field} has {len(value):,} entries; the limit is {limit:,}. Send fewer.")
    return list(value)


def collection(value: Any, field: str, limit: int = MAX_LISTED) -> list[Any]:
    """Check values whose order does not matter."""
    return sequence(list(value) if isinstance(value, COLLECTIONS) else value, field, limit)


def fields(value: Any, what: str, *required: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{what} must be an object with {' and '.join(required)}.")
    for field in required:
        if field not in value:
            raise UserError(f"{what} has no {field!r}; it needs {' and '.join(required)}.")
    return value
