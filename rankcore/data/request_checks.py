"""Checks of one `predict` request. The limits lie well above real use, and are checked first."""

from typing import Any

from rankcore.errors import UserError

MAX_HISTORY = 10_000
MAX_CANDIDATES = 100_000
MAX_RESULTS = 10_000


def text(value: Any, field: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{field} must be text, not {repr(value)[:40]}.")
    return value


def _is_whole(value: Any) -> bool:
    """Pandas writes 7 as 7.0 in a column with gaps."""
    if isinstance(value, float):
        return value.is_integer() and abs(value) < 2**53
    return hasattr(value, "__index__") and not isinstance(value, bool)


def identifier(value: Any, field: str) -> str:
    """An id, which JSON may carry as a whole number."""
    return str(int(value)) if _is_whole(value) else text(value, field).strip()


def result_count(value: Any) -> int:
    if not _is_whole(value) or not 1 <= value <= MAX_RESULTS:
        raise UserError(f"k must be a whole number from 1 to {MAX_RESULTS:,}, not {value!r}.")
    return int(value)


def sequence(value: Any, field: str, limit: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise UserError(f"{field} must be a list, not {repr(value)[:40]}.")
    if len(value) > limit:
        raise UserError(f"{field} has {len(value):,} entries; the limit is {limit:,}. Send fewer.")
    return list(value)


def fields(value: Any, what: str, *required: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{what} must be an object with {' and '.join(required)}.")
    for field in required:
        if field not in value:
            raise UserError(f"{what} has no {field!r}; it needs {' and '.join(required)}.")
    return value
