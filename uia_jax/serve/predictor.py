"""Answers UIA's `predict` lines: ids and texts in, ids and texts out."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from rankcore.data import request_checks
from rankcore.data.schema import SEARCH, TASKS
from rankcore.errors import UserError, unknown
from rankcore.run.workdir import Workdir
from rankcore.signals.blend import Ranking
from rankcore.signals.requests import NO_HISTORY, UNKNOWN, Histories, History, Request
from uia_jax.config import UiaConfig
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
        read = self.retriever.settings.history if self.retriever.personal else 0
        self._history = max(history, read)

    @functools.cached_property
    def _histories(self) -> Histories:
        return serving.load_histories(self._workdir)

    def _user(self, user_id: str | None) -> int:
        if user_id is None:
            return UNKNOWN
        if not self._workdir.imported:
            return self._histories.user_rows.get(user_id, UNKNOWN)
        # An imported model knows a user by their embedding row.
        users = self.retriever.personal.spec.users if self.retriever.personal else 0
        is_row = re.fullmatch("0|[1-9][0-9]{0,15}", user_id) and int(user_id) < users
        return int(user_id) if is_row else UNKNOWN

    def _request(self, fields: dict[str, Any]) -> Request | None:
        """None for an item that the catalogue does not have."""
        task, catalogue = task_number(fields["task"]), self.retriever.catalogue
        text = request_checks.identifier(fields["request"], "request")
        if task == SEARCH:
            return Request(task, text)
        row = catalogue.rows.get(text)
        return None if row is None else Request(task, catalogue.items.texts[row].as_py(), (row,))

    def _given_history(self, events: Any) -> History:
        history = []
        for event in request_checks.sequence(events, "history", request_checks.MAX_HISTORY):
            request = self._request(
                request_checks.fields(event, "A history entry", "task", "request", "item_id")
            )
            item = self.retriever.catalogue.rows.get(
                request_checks.identifier(event["item_id"], "item_id")
            )
            if request and item is not None:
                history.append((item, np.nan, request.task, request.text))
        return History.of(history)

    def _logged_history(self, user: int) -> History:
        if self._workdir.imported or user == UNKNOWN:
            return NO_HISTORY
        logged = self._histories.before(user, np.inf, self._history)
        rows = self.retriever.catalogue.rows_now(logged.items)
        return dataclasses.replace(logged, items=rows)[rows != UNKNOWN]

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
            user = self._user(user_id)
            history = self._logged_history(user) if given is None else given
            request = request._replace(user=user, history=history[-self._history :])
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
