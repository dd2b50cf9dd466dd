"""The settings that both models have, and how any config is overridden, checked and compared."""

import copy
import dataclasses
import math
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, TypeVar

from rankcore.errors import UserError, unknown

T = TypeVar("T")


def setting(
    default: T, *, low: float = -math.inf, high: float = math.inf, execution: bool = False
) -> T:
    """A field with bounds. An `execution` key says how to run, so it may change on resume."""
    metadata = {"low": low, "high": high, "execution": execution}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass
class Columns:
    """The user's own names for our columns. `event_item_id` defaults to `item_id`."""

    item_id: str = "item_id"
    text: str = "text"
    event_item_id: str | None = None
    task: str = "task"
    request: str = "request"
    user_id: str = "user_id"
    timestamp: str = "timestamp"
    split: str = "split"


@dataclasses.dataclass
class DataConfig:
    path: str | None = setting(None, execution=True)
    columns: Columns = dataclasses.field(default_factory=Columns)
    encoding: str = "utf-8"
    date_order: Literal["day_first", "month_first"] | None = None


@dataclasses.dataclass
class TrainConfig:
    batch_size: int = setting(64, low=1)
    learning_rate: float = setting(2e-5, low=0)
    epochs: int = setting(1, low=1)
    max_steps: int | None = setting(None, low=0)  # Per phase; replaces `epochs` and `cpu_minutes`.
    cpu_minutes: float | None = setting(None, low=0)  # On a CPU, caps a phase's steps.
    warmup_share: float = setting(0.1, low=0, high=1)
    max_warmup_steps: int | None = setting(None, low=0)
    schedule: Literal["linear", "cosine"] = "linear"
    beta2: float = setting(0.999, low=0, high=1)
    epsilon: float = setting(1e-8, low=0)
    legacy_adam: bool = False  # Epsilon before bias correction, as in old transformers.
    weight_decay: float = setting(0.01, low=0)
    clip_norm: float = setting(1.0, low=0)
    validate_every: int | None = setting(None, low=1)  # Default: after each epoch.
    keep: Literal["best", "last"] = "best"
    checkpoint_every: int = setting(500, low=1, execution=True)
    log_every: int = setting(10, low=1, execution=True)
    chunk_tokens: int | None = setting(None, low=1, execution=True)  # Per device and backward pass.
    remat: bool = setting(False, execution=True)
    profile: bool = setting(False, execution=True)


@dataclasses.dataclass
class StudyConfig:
    rows: tuple[str, ...] = setting((), execution=True)  # Default: all.
    seeds: tuple[int, ...] = setting((), execution=True)  # Default: `seed`.


@dataclasses.dataclass
class RunConfig:
    family: ClassVar[str]

    seed: int = setting(0, low=0, high=2**31 - 1)
    precision: Literal["float32", "bfloat16"] | None = setting(None, execution=True)
    chunk_tokens: int | None = setting(None, low=1, execution=True)  # Per device, at inference.
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    study: StudyConfig = dataclasses.field(default_factory=StudyConfig)


def _leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from _leaves(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, config, field


def flatten(config: Any) -> dict[str, Any]:
    """Every value by its dotted key."""
    return {key: getattr(owner, field.name) for key, owner, field in _leaves(config)}


def experiment(config: Any) -> dict[str, Any]:
    """The values that define the experiment, by dotted key."""
    return {
        key: getattr(owner, field.name)
        for key, owner, field in _leaves(config)
        if not field.metadata.get("execution")
    }


def dotted(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns a stored config back into overrides."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _convert(key: str, value: Any, kind: Any) -> Any:
    """`value`, perhaps still a flag's text, as an instance of the annotation `kind`."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return None if value in (None, "None", "none") else _convert(key, value, options[0])
    if origin is Literal:
        if value not in options:
            raise unknown("value", value, options, key)
        return value
    if origin is tuple:
        if isinstance(value, str):
            value = [part.strip(" '\"") for part in value.strip("()[]").split(",") if part.strip()]
        return tuple(dict.fromkeys(_convert(key, part, options[0]) for part in value))
    try:
        if kind is bool:
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        return kind(str(value))
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"{key} must be {wanted}, not {value!r}.") from None


def override(config: T, changes: Mapping[str, Any]) -> T:
    """A checked copy of `config` with the values of some dotted keys replaced."""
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
    in_paper: bool = True


def with_variant(config: T, name: str, variants: Mapping[str, Variant]) -> T:
    if name and name not in variants:
        raise unknown("variant", name, variants)
    return override(config, variants[name].changes if name else {})
