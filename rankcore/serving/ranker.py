"""A workdir's catalogue and model, for Python programs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from rankcore.data import request_checks
from rankcore.data.tasks import PAIR_TASKS, Task
from rankcore.errors import UserError
from rankcore.runtime import allocator
from rankcore.serving.predictor import CataloguePredictor
from rankcore.serving.schema import Hit, Results


class Options(TypedDict, total=False):
    """The fields of a request line. Each holds for every request of the batch."""

    user_id: str | None
    user_ids: Sequence[str | None] | None  # Instead, one for each request.
    history: Sequence[Mapping[str, Any] | str] | None
    session: Sequence[Mapping[str, Any] | str] | None
    repeats: bool | None
    filter: Mapping[str, Any] | None
    exclude: Collection[str] | None
    candidates: Sequence[str] | None
    offset: int
    group_by: str | None
    explain: bool
    attributes: Collection[str] | None
    signal: str | None


def _many(values: Collection[Any], what: str) -> list[Any]:
    if isinstance(values, str):
        raise UserError(f"Pass a list of {what}, such as [{values!r}].")
    return list(values)


class Ranker:
    """Each method takes a batch, and returns one answer for each entry, in order."""

    def __init__(self, predictor: CataloguePredictor) -> None:
        self._live = predictor.service()

    def search(
        self, queries: Sequence[str], k: int | None = None, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """Return the best items for each query."""
        return self._ask(Task.SEARCH, _many(queries, "queries"), k, options)

    def similar(
        self, item_ids: Sequence[Any], k: int | None = None, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """Return substitutes for each item."""
        return self._ask(Task.SIMILAR, _many(item_ids, "item ids"), k, options)

    def complement(
        self, item_ids: Sequence[Any], k: int | None = None, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """Return the items that go with each item."""
        return self._ask(Task.COMPLEMENT, _many(item_ids, "item ids"), k, options)

    def answer(self, lines: Sequence[Mapping[str, Any]]) -> list[Results]:
        """Answer `predict`'s lines in full: also with `matched`, `corrected` and `facets`."""
        predictor = self._live.current()
        return predictor.answer([predictor.parse(line) for line in lines])

    def encode(self, texts: Sequence[str], task: str | None = None) -> np.ndarray:
        """Return vectors, [texts, width]: of items, or of requests if `task` is given."""
        predictor, listed = self._live.predictor, _many(texts, "texts")
        if task is None:
            return predictor.embed(listed)
        label = request_checks.text(task, "task").strip().lower()
        return predictor.embed(listed, Task.named(label, PAIR_TASKS))

    def update_items(self, items: Any = None, remove: Collection[str] = ()) -> None:
        """Add or change the rows of the table `items`, remove ids, and store the result."""
        self._live.update(items, _many(remove, "item ids"))

    def _ask(
        self, task: Task, requests: list[Any], k: int | None, options: Mapping[str, Any]
    ) -> list[list[Hit]]:
        """Make a line of each request, and answer all from one catalogue."""
        if unexpected := options.keys() - Options.__annotations__.keys():
            raise TypeError(
                f"{task.label}() got an unexpected keyword argument {min(unexpected)!r}"
            )
        shared = {**options, "task": task.label, "k": k}
        users = [shared.get("user_id")] * len(requests)
        if (each := shared.pop("user_ids", None)) is not None:
            users = _many(each, "user ids")
            if shared.get("user_id") is not None or len(users) != len(requests):
                raise UserError("Pass `user_id`, or else `user_ids` with one for each request.")
        predictor = self._live.current()
        lines = (
            shared | {"request": request, "user_id": user}
            for request, user in zip(requests, users, strict=True)
        )
        with allocator.collecting_rarely():
            asked = [predictor.parse(line).asked._replace(hits_only=True) for line in lines]
            return [answer["results"] for answer in predictor.respond(asked)]


class Recommender(Ranker):
    """A model of a log. An entry of `similar` and `complement` may be a whole basket of ids."""

    def recommend(
        self, user_ids: Sequence[str | None] | None = None, k: int | None = None, **options: Any
    ) -> list[list[Hit]]:
        """Return what each user will want next. Without users, answer once for `history`."""
        count = 1 if user_ids is None else len(user_ids := _many(user_ids, "user ids"))
        return self._ask(Task.RECOMMEND, [None] * count, k, options | {"user_ids": user_ids})
