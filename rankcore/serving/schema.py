"""The requests and answers of `predict`, Python and HTTP. OpenAPI's schema is made from these."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NotRequired, Self

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema
from typing_extensions import TypedDict  # Pydantic cannot read Python 3.11's own.

from rankcore.data import request_checks
from rankcore.data.request_checks import MAX_CANDIDATES, MAX_HISTORY, MAX_LISTED, MAX_RESULTS
from rankcore.data.tasks import Task
from rankcore.errors import UserError, unknown

DEFAULT_K = 10


def _checked(check: Callable[[Any, str], Any], written: Any) -> PlainValidator:
    """Validate by a check that names the field. `written` is the type that JSON has there."""
    return PlainValidator(
        lambda value, info: check(value, info.field_name or "An entry"),
        json_schema_input_type=written,
    )


def _listed(limit: int, ordered: bool = True) -> BeforeValidator:
    """Refuse a list that is past its limit before any entry is read."""
    check = request_checks.sequence if ordered else request_checks.collection
    return BeforeValidator(lambda value, info: check(value, info.field_name, limit))


def _task(value: Any, field: str) -> Task:
    return Task.named(request_checks.text(value, field).strip().lower())


def _request(value: Any, field: str) -> str | list[str]:
    if isinstance(value, list | tuple):
        basket = request_checks.sequence(value, field, request_checks.MAX_BASKET)
        return [request_checks.identifier(item, field) for item in basket]
    return request_checks.identifier(value, field)


def _facets(value: Any, field: str) -> bool | list[str]:
    if isinstance(value, bool):
        return value
    return [request_checks.text(name, field) for name in request_checks.collection(value, field)]


def _count(low: int) -> PlainValidator:
    written = Annotated[int, Field(ge=low, le=MAX_RESULTS)]
    return _checked(lambda value, field: request_checks.count(value, field, low), written)


Id = Annotated[str, _checked(request_checks.identifier, str | int)]
Text = Annotated[str, _checked(request_checks.text, str)]
Flag = Annotated[bool, _checked(request_checks.flag, bool)]
UserId = Annotated[str | None, _checked(lambda value, _: request_checks.user(value), str | int)]
TaskName = Annotated[Task, _checked(_task, Literal[*(task.label for task in Task)])]
Ids = Annotated[list[Id], Field(max_length=MAX_LISTED), _listed(MAX_LISTED, ordered=False)]
_VALUE = {"type": ["string", "number", "boolean"]}
_VALUES = {"anyOf": [_VALUE, {"type": "array", "items": _VALUE}]}
_BOUNDS = {name: {"type": "number"} for name in ("gt", "gte", "lt", "lte")}
_CONDITION = {"type": "object", "properties": _BOUNDS | {"ne": _VALUES, "not": _VALUES}}
# Only the catalogue knows its attributes, so it checks the filter.
Filter = Annotated[
    Any,
    WithJsonSchema({"type": "object", "additionalProperties": {"anyOf": [_VALUES, _CONDITION]}}),
]


class Fields(pydantic.BaseModel):
    """An object of a request. A null counts as absent, and an unknown field is a mistake."""

    model_config = pydantic.ConfigDict(extra="forbid")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise UserError(
                f"Expected an object of named fields, not {request_checks.shown(given)}."
            )
        for name in given:
            if name not in cls.__pydantic_fields__:
                raise unknown("field", str(name)[:40], cls.__pydantic_fields__)
        return {name: value for name, value in given.items() if value is not None}

    @classmethod
    def read(cls, given: Any) -> Self:
        """Check a value, or raise UserError about its first mistake."""
        try:
            return cls.model_validate(given)
        except pydantic.ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
        if first["type"] == "missing":
            raise UserError(f"The line has no {first['loc'][0]!r}.")
        place, message = first["loc"], str(first.get("ctx", {}).get("error", first["msg"]))
        raise UserError(
            f"{place[0]}, entry {int(place[1]) + 1}: {message}" if place[1:] else message
        )


class Entry(Fields):
    """An item of a history or of candidates. A bare id stands for `{"item_id": id}`."""

    item_id: Id | None = None
    task: TaskName | None = None
    request: Id | None = Field(None, description="The query or item that led to this one.")
    event: Text | None = Field(None, description="Its kind, such as purchase or view.")
    timestamp: Any = Field(None, description="Neighbouring entries with equal ones are one visit.")
    text: Text | None = Field(None, description="For the next-item model: a new item's text.")


def _entry(given: Any) -> Any:
    if isinstance(given, Mapping):
        return given
    return {"item_id": given, "text": given if isinstance(given, str) else None}


_Entry = Annotated[Entry, BeforeValidator(_entry, json_schema_input_type=Entry | str | int)]
Events = Annotated[list[_Entry], Field(max_length=MAX_HISTORY), _listed(MAX_HISTORY)]


class Line(Fields):
    """What every model's requests have."""

    id: Any = Field(None, description="Any JSON value of the caller's, returned in the answer.")


class CatalogueLine(Line):
    """A request to UIA or a shop."""

    task: TaskName
    request: Annotated[str | list[str], _checked(_request, str | int | list[str | int])] | None = (
        Field(None, description="A query, an item's id, or a basket of ids.")
    )
    k: Annotated[int, _count(1)] | None = Field(None, description="10, or all `candidates`.")
    offset: Annotated[int, _count(0)] = Field(0, description="Skips so many results.")
    user_id: UserId = None
    history: Events | None = Field(None, description="Replaces the user's; oldest first.")
    session: Events = Field(default_factory=list, description="Events since the history.")
    repeats: Flag | None = Field(None, description="Whether `recommend` may repeat the history.")
    filter: Filter = Field(default_factory=dict)
    exclude: Ids = Field(default_factory=list)
    candidates: Annotated[list[Id], Field(max_length=MAX_LISTED), _listed(MAX_LISTED)] | None = (
        Field(None, description="Ranks these items and no others.")
    )
    group_by: Text | None = Field(None, description="Keeps the best item of each value of it.")
    explain: Flag = Field(False, description="Adds `reasons`, and each signal's share.")
    attributes: Annotated[list[Text], _listed(MAX_LISTED, ordered=False)] = Field(
        default_factory=list, description="Adds the values of these attributes to each result."
    )
    facets: Annotated[bool | list[str], _checked(_facets, bool | list[str])] = Field(
        False, description="Counts the matches by these attributes, or by all of text or flags."
    )
    signal: Text | None = Field(None, description="Ranks by this signal alone.")


class TextsLine(Line):
    """A request to UniTRec or one of its baselines."""

    history: Annotated[list[Text], Field(max_length=MAX_HISTORY), _listed(MAX_HISTORY)]
    candidates: Annotated[list[Text], Field(max_length=MAX_CANDIDATES), _listed(MAX_CANDIDATES)]


class NextItemLine(Line):
    """A request to the next-item model."""

    task: Literal["recommend"] = "recommend"
    user_id: UserId = None
    history: Events | None = None
    candidates: (
        Annotated[list[_Entry], Field(max_length=MAX_CANDIDATES), _listed(MAX_CANDIDATES)] | None
    ) = None
    exclude: Annotated[list[Id], _listed(MAX_CANDIDATES, ordered=False)] = []
    k: Annotated[int, _count(1)] = DEFAULT_K


class Hit(TypedDict):
    """One result."""

    item_id: str
    score: float
    text: str
    shares: NotRequired[dict[str, float]]  # Each signal's part of the score.
    reasons: NotRequired[list[str]]  # In a shopper's words, the strongest first.
    attributes: NotRequired[dict[str, Any]]  # Those asked for. A missing value is null.


class Facet(TypedDict):
    """A value of an attribute, and the number of matches that have it."""

    value: str | float | bool
    count: int


class Results(TypedDict):
    """The answer of a model that ranks a catalogue."""

    results: list[Hit]
    personalized: bool  # Whether a history was used.
    matched: NotRequired[bool]  # Of a search. If false, the results are only the nearest items.
    corrected: NotRequired[str]  # What was searched for, if the query was mended.
    facets: NotRequired[dict[str, list[Facet]]]  # By attribute, the commonest value first.
    id: NotRequired[Any]


class Scores(TypedDict):
    """One value for each candidate, in the order given. A score that the model lacks is null."""

    score: list[float]
    discriminative: list[float] | None
    perplexity: list[float] | None
    id: NotRequired[Any]
