"""A UIA workdir's model, for Python programs."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rankcore.data import request_checks, schema, tables
from rankcore.data.sources import Dropped, Memory
from rankcore.errors import UserError
from rankcore.run import indexes
from rankcore.run.workdir import Workdir
from uia_jax.config import UiaConfig
from uia_jax.serve.predictor import DEFAULT_K, Hit, Predictor, task_number


def _many(values: Collection[str], what: str) -> list[str]:
    if isinstance(values, str):
        raise UserError(f"Pass a list of {what}, such as [{values!r}].")
    return list(values)


class UiaRanker:
    """Each method takes a batch and returns one answer for each entry, in order."""

    def __init__(self, config: UiaConfig, workdir: Workdir) -> None:
        self._config, self._workdir = config, workdir
        self._predictor = Predictor(config, workdir)

    def search(
        self,
        queries: Sequence[str],
        k: int = DEFAULT_K,
        *,
        user_id: str | None = None,
        history: Sequence[Mapping[str, str]] | None = None,
    ) -> list[list[Hit]]:
        """The best items for each query."""
        return self._ask("search", _many(queries, "queries"), k=k, user_id=user_id, history=history)

    def similar(
        self,
        item_ids: Sequence[str],
        k: int = DEFAULT_K,
        *,
        user_id: str | None = None,
        history: Sequence[Mapping[str, str]] | None = None,
    ) -> list[list[Hit]]:
        """Substitutes for each item."""
        return self._ask(
            "similar", _many(item_ids, "item ids"), k=k, user_id=user_id, history=history
        )

    def complement(
        self,
        item_ids: Sequence[str],
        k: int = DEFAULT_K,
        *,
        user_id: str | None = None,
        history: Sequence[Mapping[str, str]] | None = None,
    ) -> list[list[Hit]]:
        """Items that go with each item."""
        return self._ask(
            "complement", _many(item_ids, "item ids"), k=k, user_id=user_id, history=history
        )

    def encode(self, texts: Sequence[str], task: str | None = None) -> np.ndarray:
        """Vectors, [texts, width]: of items, or of requests if `task` is given."""
        encoder = self._predictor.retriever.encoder
        tokens = encoder.tokenize(
            [request_checks.text(text, "Each text") for text in _many(texts, "texts")]
        )
        return (
            encoder.items(tokens)
            if task is None
            else encoder.requests(tokens, [task_number(task)] * len(tokens))
        )

    def update_items(self, items: Any = None, remove: Collection[str] = ()) -> None:
        """Adds or changes the rows of the table `items`, removes ids, and stores the result."""
        given = schema.Items(tables.strings([]), tables.strings([]))
        if items is not None and len(items):
            given = schema.read_items(Memory({"items": items}), self._config.data, Dropped())
        removed = [request_checks.identifier(item, "An id") for item in _many(remove, "item ids")]
        with self._workdir.locked():
            # Read anew, since another process may have changed the catalogue.
            generation = self._workdir.serving["generation"]
            current = indexes.load(self._workdir, generation)
            encode = self._predictor.retriever.encoder.item_texts
            indexes.publish(self._workdir, current.changed(given, removed, encode))
            stored = indexes.load(self._workdir, generation + 1)
        self._predictor.retriever = dataclasses.replace(self._predictor.retriever, catalogue=stored)

    def _ask(self, task: str, requests: list[str], **options: Any) -> list[list[Hit]]:
        asked = [
            self._predictor.parse({"task": task, "request": each, **options}) for each in requests
        ]
        return [each["results"] for each in self._predictor.answer(asked)]
