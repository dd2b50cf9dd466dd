"""Turns a line's ids and texts into a request in a catalogue's rows."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rankcore.config import DataConfig
from rankcore.data import kinds, names, request_checks
from rankcore.data.tasks import Task
from rankcore.errors import UserError, unknown
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.requests import NO_HISTORY, UNKNOWN, History, PastEvent, Request
from rankcore.retrieval.visits import Rhythm
from rankcore.serving import histories
from rankcore.serving.schema import CatalogueLine, Entry
from rankcore.serving.users import Users


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """What a model can be asked, and what it makes of a user."""

    tasks: tuple[Task, ...]
    users: Users
    history: int  # The latest events that it reads. With 0, a user changes nothing.
    # A model that was trained on a log has its rhythm. It takes baskets, and histories of bare
    # items. Any other needs one item for a request, and each past event's task and request.
    rhythm: Rhythm | None = None
    repeats: bool = False  # Whether `recommend` returns what the user has, unless it is told.
    # What each spelling of an entry's `event` means.
    meanings: Mapping[str, kinds.Meaning] = dataclasses.field(
        default_factory=lambda: kinds.meanings(DataConfig())
    )


def _visit_starts(entries: Sequence[Entry]) -> np.ndarray | None:
    """Return for each entry the place of its visit's first one, if all have timestamps."""
    stamps = [entry.timestamp for entry in entries]
    if not stamps or any(stamp is None for stamp in stamps):
        return None
    begins = [before != stamp for before, stamp in zip([None, *stamps], stamps, strict=False)]
    return np.maximum.accumulate(np.arange(len(stamps)) * begins)


@dataclasses.dataclass(frozen=True)
class LineReader:
    """Reads lines for one catalogue."""

    catalogue: Catalogue
    can: Capabilities

    def row(self, item: str) -> int | None:
        """Return an item's row, or None if the catalogue does not have it."""
        rows = self.catalogue.rows
        return rows.get(item, rows.get(request_checks.unfloated(item)))

    def rows(self, items: Iterable[str]) -> np.ndarray:
        """Return the rows of those items that the catalogue has."""
        return np.array([row for item in items if (row := self.row(item)) is not None], np.int64)

    def _worded(self, task: Task, asked: str | list[str]) -> Request | None:
        """Make the request for a query, item or basket, or None if no item of it is known."""
        if isinstance(asked, list) and (task == Task.SEARCH or not self.can.rhythm):
            wanted = "a query" if task == Task.SEARCH else "one item's id"
            raise UserError(f"request must be {wanted}, not a list.")
        if task == Task.SEARCH:
            return Request(task, str(asked))
        rows = tuple(
            dict.fromkeys(self.rows([asked] if isinstance(asked, str) else asked).tolist())
        )
        return Request(task, self.catalogue.items.texts[rows[0]].as_py(), rows) if rows else None

    def _event(self, entry: Entry) -> PastEvent | None:
        """Return the undated event, or None if its item is unknown or its kind does not count."""
        paired = entry.task not in (None, Task.RECOMMEND) and entry.request is not None
        if entry.item_id is None or not (paired or self.can.rhythm):
            needed = "an item_id" if self.can.rhythm else "a task, a request and an item_id"
            raise UserError(f"Each entry of history and session needs {needed}.")
        if (meaning := self.can.meanings.get(names.key(entry.event or ""))) is None:
            raise unknown("event", str(entry.event)[:40], kinds.MEANINGS)
        if (item := self.row(entry.item_id)) is None or not (meaning.weight or meaning.undoes):
            return None
        weight = 0 if meaning.undoes else meaning.weight
        event = PastEvent(item, np.nan, kind=meaning.kind, weight=weight)
        if paired and (request := self._worded(Task(entry.task or 0), entry.request or "")):
            return event._replace(task=request.task, request=request.text)
        return event if self.can.rhythm else None

    def _given(self, entries: Sequence[Entry], after: History | None) -> History:
        """Read a whole history, or the events that came `after` one."""
        known = [(entry, event) for entry in entries if (event := self._event(entry))]
        history, rhythm = History.of([event for _, event in known]), self.can.rhythm
        if not rhythm:
            return history
        if after is None:
            times = rhythm.past(len(history))
        else:
            times = rhythm.since(after.times.max(initial=-np.inf), len(history))
        if (starts := _visit_starts([entry for entry, _ in known])) is not None:
            times = np.linspace(times[0], max(times[-1], times[0] + rhythm.gap / 100), len(times))
            times = times[starts]
        return dataclasses.replace(history, times=times)

    def _asker(self, line: CatalogueLine) -> tuple[int, History]:
        """Return the user's row in the log, and the history that the line gives or names."""
        user_id, users = line.user_id if self.can.history else None, self.can.users
        if line.history is not None:
            return users.find(user_id) if user_id else UNKNOWN, self._given(line.history, None)
        if not user_id:
            return UNKNOWN, NO_HISTORY
        stored = histories.Stored.of(self.catalogue, users, user_id)
        return stored.user, stored.history(paired=not self.can.rhythm)

    def _asked(self, line: CatalogueLine) -> Request:
        task = Task.named(line.task.label, self.can.tasks)
        if task == Task.RECOMMEND:
            return Request(task, "")
        if line.request is None:
            raise UserError(f"The line has no 'request', which {task.label} needs.")
        if not line.request:
            raise UserError(f"The {'basket' if line.request == [] else 'request'} is empty.")
        if request := self._worded(task, line.request):
            return request
        item = line.request if isinstance(line.request, str) else line.request[0]
        if item in self.catalogue.items.charges:  # Postage says nothing of what its buyer wants.
            return Request(Task.RECOMMEND, "")
        raise UserError(
            f"The catalogue has no item {request_checks.shown(item)}; this task takes an item id."
        )

    def request(self, line: CatalogueLine) -> Request:
        """Return what a line asks, who asks it, and which items it rules out."""
        request, can = self._asked(line), self.can
        user, history = self._asker(line)
        if line.session:
            history = history.then(self._given(line.session, history))
        history = histories.without_undone(history)
        barred = self.rows(line.exclude)
        repeats = can.repeats if line.repeats is None else line.repeats
        if request.task == Task.RECOMMEND and not repeats:
            barred = np.union1d(barred, history.items)
        if len(history) > can.history:
            history = history[-can.history :] if can.history else NO_HISTORY
        return request._replace(user=user, history=history, barred=barred)
