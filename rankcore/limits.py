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


def identifier(value: Any, field: str) -> str:
    """An id, which JSON may carry as a whole number."""
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    return str(value) if whole else text(value, field).strip()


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
