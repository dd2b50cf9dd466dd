"""A UIA workdir's model, for Python programs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, TypedDict, Unpack

import numpy as np

from rankcore.data.sources import Dropped
from rankcore.errors import UserError
from rankcore.run.workdir import Workdir
from uia_jax.config import UiaConfig
from uia_jax.serve.live import Live
from uia_jax.serve.predictor import DEFAULT_K, Hit, Predictor


class Options(TypedDict, total=False):
    """The fields of a `predict` line. Each holds for every request of the batch."""

    user_id: str | None
    user_ids: Sequence[str | None] | None  # Instead, one for each request.
    history: Sequence[Mapping[str, str]] | None
    filter: Mapping[str, Any] | None
    exclude: Collection[str] | None
    explain: bool


def many(values: Collection[Any], what: str) -> list[Any]:
    if isinstance(values, str):
        raise UserError(f"Pass a list of {what}, such as [{values!r}].")
    return list(values)


class UiaRanker:
    """Each method takes a batch and returns one answer for each entry, in order."""

    _predictor_type: ClassVar[type[Predictor]] = Predictor
    _options: ClassVar[Collection[str]] = tuple(Options.__annotations__)

    def __init__(self, config: UiaConfig, workdir: Workdir) -> None:
        self._live = Live(self._predictor_type(config, workdir))

    def search(
        self, queries: Sequence[str], k: int = DEFAULT_K, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """The best items for each query."""
        return self._ask("search", many(queries, "queries"), k, options)

    def similar(
        self, item_ids: Sequence[str], k: int = DEFAULT_K, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """Substitutes for each item."""
        return self._ask("similar", many(item_ids, "item ids"), k, options)

    def complement(
        self, item_ids: Sequence[str], k: int = DEFAULT_K, **options: Unpack[Options]
    ) -> list[list[Hit]]:
        """Items that go with each item."""
        return self._ask("complement", many(item_ids, "item ids"), k, options)

    def encode(self, texts: Sequence[str], task: str | None = None) -> np.ndarray:
        """Vectors, [texts, width]: of items, or of requests if `task` is given."""
        return self._live.predictor.embed(many(texts, "texts"), task)

    def update_items(self, items: Any = None, remove: Collection[str] = ()) -> None:
        """Adds or changes the rows of the table `items`, removes ids, and stores the result."""
        self._live.update(items, many(remove, "item ids"), Dropped())

    def _ask(
        self, task: str, requests: list[Any], k: int, options: Mapping[str, Any]
    ) -> list[list[Hit]]:
        """Makes a `predict` line of each request, and answers all from one catalogue."""
        if unexpected := options.keys() - set(self._options):
            raise TypeError(f"{task}() got an unexpected keyword argument {min(unexpected)!r}")
        users = [options.get("user_id")] * len(requests)
        if options.get("user_ids") is not None:
            users = many(options["user_ids"], "user ids")
            if options.get("user_id") is not None or len(users) != len(requests):
                raise UserError("Pass `user_id`, or else `user_ids` with one for each request.")
        predictor = self._live.current()
        asked = [
            predictor.parse({**options, "task": task, "request": request, "k": k, "user_id": user})
            for request, user in zip(requests, users, strict=True)
        ]
        return [each["results"] for each in predictor.answer(asked)]
