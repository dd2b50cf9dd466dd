"""A user's history: the log's lines, and the events that the store has received since."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from rankcore.data.kinds import Kind
from rankcore.data.tasks import Task
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.requests import NO_HISTORY, UNKNOWN, History
from rankcore.serving.events.received import Received, reconciled
from rankcore.serving.users import Users


def without_undone(history: History) -> History:
    """Take out each entry of weight 0, a refund or removal, with the latest one that it undoes."""
    if not history or (keep := history.weights > 0).all():
        return history
    in_cart = history.kinds == Kind.CART
    for at in np.flatnonzero(~keep):
        same = (history.items == history.items[at]) & (in_cart == in_cart[at])
        keep[np.flatnonzero((keep & same & (history.kinds <= Kind.CART))[:at])[-1:]] = False
    return history[keep]


def _listed(
    item: str, text: str, time: float, kind: int, task: int, request: str
) -> dict[str, Any]:
    event = Kind(kind).name.lower() if kind else None
    asked = {"task": Task(task).label, "request": request} if task >= 0 else {}
    return {"item_id": item, "text": text, "timestamp": time, "event": event, **asked}


class Stored(NamedTuple):
    """What is known of a user, without what has been refunded, and with no event twice."""

    catalogue: Catalogue
    user: int  # Their row in the log, or UNKNOWN.
    logged: History  # Its items may have been removed since.
    received: Received

    @classmethod
    def of(cls, catalogue: Catalogue, users: Users, user_id: str) -> Self:
        user, received = users.find(user_id), users.received(user_id)
        logged = NO_HISTORY if user == UNKNOWN else users.history(user)
        if len(logged):
            rows = catalogue.rows_of_trained(logged.items)
            if (rows != logged.items).any():  # Only format 1 moved items.
                logged = dataclasses.replace(logged, items=rows)[rows != UNKNOWN]
        if len(received):
            ids = catalogue.items.ids.take(logged.items).to_pylist()
            lines = Received.logged(received.user_id[0], ids, logged.times, logged.kinds)
            stays, stands = reconciled(lines, received, users.end)
            logged, received = logged[stays], received[stands]
        return cls(catalogue, user, logged, received)

    def _text(self, item: str) -> str:
        row = self.catalogue.rows.ever(item)
        return "" if row is None else self.catalogue.items.texts[row].as_py()

    def _requests(self, events: Received) -> np.ndarray:
        """Return each event's query, or the text of the item that it was shown beside."""
        texts = events.request.copy()
        for at in np.flatnonzero(events.task > Task.SEARCH):
            texts[at] = self._text(texts[at])
        return texts

    def history(self, paired: bool) -> History:
        """Return the events whose items are on sale. With `paired`, each needs its request."""
        history, catalogue = self.logged, self.catalogue
        if len(self.received):
            events = self.received.as_logged()
            rows = np.array(
                [catalogue.rows.get(item, UNKNOWN) for item in events.item_id], np.int64
            )
            later = History(
                rows, events.time, events.task, self._requests(events), events.kind, events.weight
            )
            history = history.then(later[(rows != UNKNOWN) & ((events.task >= 0) | (not paired))])
            history = history[np.argsort(history.times, kind="stable")]
        return history[catalogue.present[history.items]] if len(catalogue.removed) else history

    def listed(self) -> list[dict[str, Any]]:
        """Return every event as JSON has it, oldest first."""
        logged, received, items = self.logged, self.received, self.catalogue.items
        ids, texts = (column.take(logged.items).to_pylist() for column in (items.ids, items.texts))
        old = logged.times, logged.kinds, logged.tasks, logged.requests
        new = received.time, received.kind, received.task, self._requests(received)
        events = [
            *map(_listed, ids, texts, *map(np.ndarray.tolist, old)),
            *map(
                _listed,
                received.item_id,
                map(self._text, received.item_id),
                *map(np.ndarray.tolist, new),
            ),
        ]
        return sorted(events, key=lambda event: event["timestamp"])
