"""Answers UIA's `predict` lines: ids and texts in, ids and texts out."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rankcore.data import request_checks
from rankcore.data.schema import SEARCH, TASKS
from rankcore.errors import UserError, unknown
from rankcore.io import records
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from uia_jax.config import UiaConfig
from uia_jax.data.dataset import Dataset
from uia_jax.data.requests import UNKNOWN, Past, Request, Timeline
from uia_jax.rank.blending import Ranking
from uia_jax.serve import serving

DEFAULT_K = 10


class Hit(TypedDict):
    item_id: str
    score: float
    text: str


class Asked(NamedTuple):
    request: Request
    k: int


def task_number(name: Any) -> int:
    name = request_checks.text(name, "task").strip().lower()
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS.index(name)


class Predictor:
    def __init__(self, config: UiaConfig, workdir: Workdir, history: int = 0) -> None:
        """A request keeps `history` past events, or as many as personalization reads."""
        self._workdir = workdir
        self.retriever = serving.load(config, workdir)
        self._history = max(
            history, config.personalization.history if self.retriever.personal else 0
        )

    @functools.cached_property
    def _timeline(self) -> Timeline:
        return Timeline(records.load(self._workdir / preparation.STAGE, Dataset))

    @functools.cached_property
    def _users(self) -> dict[str, int]:
        if self._workdir.imported:  # A user's id is their embedding row.
            personal = self.retriever.personal
            return {str(row): row for row in range(personal.spec.users if personal else 0)}
        return {
            user: row for row, user in enumerate(self._timeline.dataset.events.users.to_pylist())
        }

    def _request(self, fields: dict[str, Any]) -> Request | None:
        """None for an item that the catalogue does not have."""
        task, catalogue = task_number(fields["task"]), self.retriever.catalogue
        text, row = request_checks.identifier(fields["request"], "request"), UNKNOWN
        if task != SEARCH:
            if text not in catalogue.rows:
                return None
            row = catalogue.rows[text]
            text = catalogue.items.texts[row].as_py()
        return Request(task, text, self.retriever.encoder.tokenize([text])[0], row)

    def _given_history(self, events: Any) -> list[Past]:
        history = []
        for event in request_checks.sequence(events, "history", request_checks.MAX_HISTORY):
            request = self._request(
                request_checks.fields(event, "A history entry", "task", "request", "item_id")
            )
            item = self.retriever.catalogue.rows.get(
                request_checks.identifier(event["item_id"], "item_id")
            )
            if request and item is not None:
                history.append(Past(request.task, request.tokens, item))
        return history

    def _logged_history(self, user: int) -> list[Past]:
        if self._workdir.imported or user == UNKNOWN:
            return []
        ids, rows = self._timeline.dataset.items.ids, self.retriever.catalogue.rows
        logged = [
            (p, ids[p.item].as_py()) for p in self._timeline.history(user, np.inf, self._history)
        ]
        return [past._replace(item=rows[item]) for past, item in logged if item in rows]

    def parse(self, line: Any) -> Asked:
        request = self._request(request_checks.fields(line, "The line", "task", "request"))
        if request is None:
            raise UserError(
                f"The catalogue has no item {line['request']!r}; this task takes an item id."
            )
        if not request.text:
            raise UserError("The request is empty.")
        k = DEFAULT_K if line.get("k") is None else request_checks.result_count(line["k"])
        user_id = (
            None
            if line.get("user_id") is None
            else request_checks.identifier(line["user_id"], "user_id")
        )
        given = None if line.get("history") is None else self._given_history(line["history"])
        if self._history:
            user = UNKNOWN if user_id is None else self._users.get(user_id, UNKNOWN)
            history = self._logged_history(user) if given is None else given
            request = request._replace(user=user, history=tuple(history[-self._history :]))
        return Asked(request, k)

    def rank(self, requests: Sequence[Request], k: int) -> list[Ranking]:
        return self.retriever.rank(requests, k)

    def answer(self, asked: Sequence[Asked]) -> list[dict[str, list[Hit]]]:
        items, answers = self.retriever.catalogue.items, {}
        for k in sorted({each.k for each in asked}):
            group = {at: each.request for at, each in enumerate(asked) if each.k == k}
            for at, (rows, scores) in zip(group, self.rank(list(group.values()), k), strict=True):
                found = (
                    items.ids.take(rows).to_pylist(),
                    scores.tolist(),
                    items.texts.take(rows).to_pylist(),
                )
                answers[at] = [
                    Hit(item_id=i, score=s, text=t) for i, s, t in zip(*found, strict=True)
                ]
        return [{"results": answers[at]} for at in range(len(asked))]
