"""The store's events as one model sees them: each user's, and the latest of all."""

import collections
from collections.abc import Sequence

from rankcore.data.request_checks import MAX_HISTORY
from rankcore.io import files
from rankcore.run.workdir import Workdir
from rankcore.serving.events.received import NOTHING, Received, Row
from rankcore.serving.store import Position, Store, Unavailable

WINDOW = 50_000  # The latest events, which alone are kept in memory.
LEARNT = "learnt.json"  # Of a retrained model: how far the store had come when its log was read.


def note_learnt(workdir: Workdir, position: Position) -> None:
    files.write_json(workdir / LEARNT, position._asdict())


def learnt(workdir: Workdir, store: str) -> int:
    """Return how many of a store's events are in the workdir's own log."""
    noted = Position(**files.read_json(workdir / LEARNT)) if (workdir / LEARNT).exists() else None
    return noted.events if noted and noted.store == store else 0


class Feed:
    """Gives the events after number `start`, which the model has not been trained on.

    A user's are read for each request, so every process sees them at once, and memory stays level.
    """

    def __init__(self, store: Store, start: int, tolerant: bool) -> None:
        """A `tolerant` feed answers from the latest events while the store is unavailable."""
        self._store, self._start, self._tolerant = store, start, tolerant
        self._latest: collections.deque[Row] = collections.deque(maxlen=WINDOW)
        self.read_to = start
        self._users: set[str] = set()  # Those with any event, as long as `_latest` has all.

    def follow(self, position: Position) -> None:
        """Take in the events up to `position`. One thread at a time may call it."""
        for block in self._store.events(
            max(self.read_to, position.events - WINDOW), position.events
        ):
            self._latest.extend(block)
            if position.events - self._start <= WINDOW:
                self._users.update(row.user_id for row in block)
        self.read_to = max(self.read_to, position.events)

    def latest(self) -> Received:
        return Received.of(self._latest.copy())

    def _rows(self, user_id: str) -> Sequence[Row]:
        # Outside a server each call has just caught up, so most users of a batch need no query.
        knows_all = not self._tolerant and self.read_to - self._start <= WINDOW
        if knows_all and user_id not in self._users:
            return ()
        if self._store.is_up or not self._tolerant:
            try:
                return self._store.events_of(user_id, self._start, MAX_HISTORY)
            except Unavailable:
                if not self._tolerant:
                    raise
        return [row for row in self._latest.copy() if row.user_id == user_id][-MAX_HISTORY:]

    def of(self, user_id: str) -> Received:
        """Return a user's latest events, in the order of their arrival."""
        rows = () if "\0" in user_id else self._rows(user_id)  # PostgreSQL has no such text.
        return Received.of(rows) if rows else NOTHING
