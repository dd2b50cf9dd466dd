"""How any config is overridden, checked and compared, by dotted key."""

import copy
import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from rankcore.errors import UserError, unknown

T = TypeVar("T")


def setting(
    default: T, *, low: float = -math.inf, high: float = math.inf, execution: bool = False
) -> T:
    """Make a field with bounds. An `execution` key says how to run, so it may change on resume."""
    metadata = {"low": low, "high": high, "execution": execution}
    return dataclasses.field(default=default, metadata=metadata)


def _leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, config, field


def flatten(config: Any) -> dict[str, Any]:
    """Return every value by its dotted key."""
    return {key: getattr(owner, field.name) for key, owner, field in _leaves(config)}


def experiment(config: Any) -> dict[str, Any]:
    """Return the values that define the experiment, by dotted key."""
    return {
        key: getattr(owner, field.name)
        for key, owner, field in _leaves(config)
        if not field.metadata.get("execution")
    }


def part(kind: type[T], *configs: Any) -> T:
    """Build a smaller config, taking each field from the first of `configs` that has it."""
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{n: next(getattr(c, n) for c in configs if hasattr(c, n)) for n in names})


def dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn a stored config back into overrides."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _convert(key: str, value: Any, kind: Any) -> Any:
    """Return `value`, which may still be a flag's text, as an instance of the annotation `kind`."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value in (None, "None", "none") else _convert(key, value, options[0])
    if origin is Literal:
        if value not in options:
            raise unknown("value", value, options, key)
        return value
    if origin is tuple:
        if isinstance(value, Mapping):
            value = [f"{name}={each}" for name, each in value.items()]
        if isinstance(value, str):
            value = [part.strip(" '\"") for part in value.strip("()[]").split(",") if part.strip()]
        parts = value if isinstance(value, Iterable) else [] if value is None else [value]
        return tuple(dict.fromkeys(_convert(key, part, options[0]) for part in parts))
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        return kind(str(value))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{key} must be {wanted}, not {value!r}.") from None


def override(config: T, changes: Mapping[str, Any]) -> T:
    """Return a checked copy of `config`, with the values of some dotted keys replaced."""
    config = copy.deepcopy(config)
    leaves = {key: (owner, field) for key, owner, field in _leaves(config)}
    for key in changes:
        if key not in leaves:
            raise unknown("config key", key, leaves)
    for key, (owner, field) in leaves.items():
        value = _convert(key, changes.get(key, getattr(owner, field.name)), field.type)
        low = field.metadata.get("low", -math.inf)
        high = field.metadata.get("high", math.inf)
        if isinstance(value, int | float) and not low <= value <= high:
            limits = f"at least {low}" if high == math.inf else f"between {low} and {high}"
            raise UserError(f"{key} must be {limits}, not {value}.")
        setattr(owner, field.name, value)
    return config


@dataclasses.dataclass(frozen=True)
class Variant:
    """A row of a paper's table. Variants with one label, each for one task, share a line."""

    label: str
    changes: Mapping[str, Any]
    in_paper: bool = True  # If so, a single run with these changes is labelled as this row.
    against: str | None = None  # The label of the row that it is tested against, if not the first.
    on_request: bool = False  # A study has it only if `study.rows` names it.


def with_variant(config: T, name: str, variants: Mapping[str, Variant]) -> T:
    """Return a checked copy of `config`, with the changes of the named variant if there is one."""
    if name and name not in variants:
        raise unknown("variant", name, variants)
    return override(config, variants[name].changes if name else {})
