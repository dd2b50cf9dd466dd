"""Reads and writes a store. A write is all or nothing, and on disk when it returns."""

import contextlib
import json
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from rankcore.errors import RunError, UserError
from rankcore.io import files
from rankcore.serving import users
from rankcore.serving.events.received import FIELDS, Row
from rankcore.serving.store import tables
from rankcore.serving.store.databases import Database
from rankcore.serving.store.tables import CHANGES, ERASED, EVENTS, STATE, Change

BLOCK = 5000  # Rows of one statement.
_POSITION = STATE.select()
_FIELDS = [EVENTS.c[name] for name in FIELDS]
_OF_USER = (
    sa.select(*_FIELDS)
    .where(EVENTS.c.user_id == sa.bindparam("user"), EVENTS.c.number > sa.bindparam("after"))
    .order_by(EVENTS.c.number.desc())
    .limit(sa.bindparam("limit"))
)
_KEYS = sa.bindparam("keys", type_=sa.LargeBinary, expanding=True)
_KNOWN = sa.select(EVENTS.c.key).where(EVENTS.c.key.in_(_KEYS))
_TIMES = sa.select(CHANGES.c.key, CHANGES.c.time).where(CHANGES.c.key.in_(_KEYS))


class Position(NamedTuple):
    """How far a store has come. Its changes and its events are numbered from 1."""

    store: str = ""
    changes: int = 0
    events: int = 0


class Unavailable(RunError):
    """The database did not answer. A write may or may not have been stored."""


class Retired(RunError):
    """A write to a store whose model has been replaced. Nothing was stored."""


def _blocks(rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (rows[at : at + BLOCK] for at in range(0, len(rows), BLOCK))


def _unheard(connection: sa.Connection, events: Mapping[bytes, Row]) -> dict[bytes, Row]:
    """Leave out the events that are stored already, and those from before their user's erasure."""
    known = set(connection.scalars(_KNOWN, {"keys": list(events)}))
    named = {row.user_id for row in events.values() if row.user_id}
    keys = {Change(ERASED, users.digest(user), None).key: user for user in named}
    until = {keys[key]: time for key, time in connection.execute(_TIMES, {"keys": list(keys)})}
    return {
        key: row
        for key, row in events.items()
        if key not in known and (row.user_id not in until or row.time > until[row.user_id])
    }


class Store:
    """One process's access to a store, for any number of threads."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.turn = threading.RLock()  # Whoever holds it keeps this process's writes waiting.
        self.retired = False
        self.is_up = True  # False from a failure until `position` is next read.

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.Error, TimeoutError) as error:
            cause = getattr(error, "orig", error)
            if type(cause) is sqlite3.DatabaseError:
                raise files.Damaged(files.Path(self.database.name), cause) from None
            self.is_up = False
            said = str(cause).partition("\n")[0] or "it does not answer"
            raise Unavailable(f"The store {self.database.name} is unavailable: {said}") from None

    def _read(self, query: Any, values: Any = None, prompt: bool = False) -> Sequence[Any]:
        def read() -> Sequence[Any]:
            if (engine := self.database.engine()) is None:
                return []
            with engine.connect() as connection:
                return connection.execute(query, values).all()

        with self._explained():
            return self.database.promptly(read) if prompt else read()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        with self.turn, self._explained():
            if self.retired:
                raise Retired("Another model has taken this one's place. Send the update again.")
            with self.database.writable().begin() as connection:
                connection.execute(STATE.update().values(events=STATE.c.events))
                yield connection

    def create(self) -> None:
        """Make the store unless it is there, or refuse a place that cannot take writes."""
        with self._explained():
            self.database.writable()

    def position(self, prompt: bool = False) -> Position:
        """Return how far the store has come. With `prompt`, do not wait for one that hangs."""
        rows, self.is_up = self._read(_POSITION, prompt=prompt), True
        for *position, version in rows:
            if version > tables.FORMAT_VERSION:
                raise UserError(f"A later release wrote {self.database.name}. Upgrade rankjax.")
            return Position(*position)
        return Position()

    def changes(self, after: int = 0) -> list[Change]:
        """Return the latest value of each subject that has changed since number `after`."""
        query = sa.select(CHANGES.c.body, CHANGES.c.time).where(CHANGES.c.number > after)
        rows = self._read(query.order_by(CHANGES.c.number, CHANGES.c.time))
        return [Change._make([*json.loads(body), time]) for body, time in rows]

    def has(self, change: Change) -> bool:
        """Return whether the change's subject has this very value."""
        stored = self._read(sa.select(CHANGES.c.body).where(CHANGES.c.key == change.key))
        return any(json.loads(body)[2] == change.value for (body,) in stored)

    def erased(self) -> users.Erased:
        query = sa.select(CHANGES.c.body).where(CHANGES.c.body.startswith(f'["{ERASED}"'))
        return users.Erased(json.loads(body)[1:] for (body,) in self._read(query))

    def _events(self, columns: Sequence[Any], after: int, upto: int) -> Iterator[Sequence[Any]]:
        for start in range(after, upto, BLOCK):
            among = EVENTS.c.number.between(start + 1, min(start + BLOCK, upto))
            yield self._read(sa.select(*columns).where(among).order_by(EVENTS.c.number))

    def events(self, after: int, upto: int) -> Iterator[list[Row]]:
        """Yield blocks of the events with these numbers, without erased ones."""
        for block in self._events(_FIELDS, after, upto):
            yield [Row._make(row) for row in block if row.item_id is not None]

    def events_of(self, user_id: str, after: int, limit: int) -> Sequence[Row]:
        """Return a user's latest events since number `after`, in the order of their arrival."""
        values = {"user": user_id, "after": after, "limit": limit}
        return self._read(_OF_USER, values, prompt=True)[::-1]

    def user_ids(self) -> list[str]:
        query = sa.select(EVENTS.c.user_id).distinct().where(EVENTS.c.user_id != "")
        return [user for (user,) in self._read(query)]

    def _put(self, connection: sa.Connection, changes: Sequence[Change], if_newer: bool) -> None:
        connection.execute(STATE.update().values(changes=STATE.c.changes + 1))
        number, insert = (
            connection.scalar(sa.select(STATE.c.changes)),
            self.database.insert(CHANGES),
        )
        statement = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={name: insert.excluded[name] for name in ("number", "time", "body")},
            where=insert.excluded.time > CHANGES.c.time if if_newer else None,
        )
        for block in _blocks(changes):
            rows = [
                {"key": each.key, "number": number, "time": each.time, "body": json.dumps(each[:3])}
                for each in block
            ]
            connection.execute(statement, rows)

    def put(self, changes: Sequence[Change], if_newer: bool = False) -> None:
        """Store changes. With `if_newer`, a stored value that is no older stays."""
        if changes:
            with self._writing() as connection:
                self._put(connection, changes, if_newer)

    def add(self, events: Mapping[bytes, Row]) -> set[bytes]:
        """Store events by their keys, and return the keys of those that were new."""
        added: set[bytes] = set()
        with self._writing() as connection:
            number = connection.execute(sa.select(STATE.c.events)).scalar_one()
            for keys in _blocks(list(events)):
                new = _unheard(connection, {key: events[key] for key in keys})
                numbered = enumerate(new.items(), number + len(added) + 1)
                if rows := [
                    {"number": n, "key": key, **row._asdict()} for n, (key, row) in numbered
                ]:
                    connection.execute(EVENTS.insert(), rows)
                added.update(new)
            connection.execute(STATE.update().values(events=number + len(added)))
        return added

    def erase(self, user_ids: Mapping[str, float]) -> users.Erased:
        """Erase each user up to a time, or to their last event, and overwrite what held them."""
        erased = users.Erased()
        with self._writing() as connection:
            for user, time in user_ids.items():
                theirs = EVENTS.c.user_id == user
                last = connection.scalar(sa.select(sa.func.max(EVENTS.c.time)).where(theirs))
                until = erased[users.digest(user)] = max(time, last or time)
                self._put(connection, [Change(ERASED, users.digest(user), until, until)], True)
                connection.execute(EVENTS.update().where(theirs).values(dict.fromkeys(FIELDS)))
        with self.turn, self._explained():
            self.database.overwrite_deleted()
        return erased

    def purge(self, erased: users.Erased) -> None:
        """Erase those whom another store has erased, if this one has their events from before."""
        query = sa.select(EVENTS.c.user_id, sa.func.min(EVENTS.c.time)).where(
            EVENTS.c.user_id != ""
        )
        firsts = self._read(query.group_by(EVENTS.c.user_id)) if erased else ()
        if found := {u: erased[users.digest(u)] for u, t in firsts if erased.covers(u, t)}:
            self.erase(found)

    def absorb(self, other: "Store", since: Position) -> Position:
        """Merge in what `other` has stored `since`, and return how far that had come.

        Of two values the later wins, and an event is stored once, so doing it again is harmless.
        """
        position, changes = other.position(), other.changes(since.changes)
        self.purge(users.Erased((c.subject, c.value) for c in changes if c.topic == ERASED))
        self.put(changes, if_newer=True)
        for block in other._events([EVENTS.c.key, *_FIELDS], since.events, position.events):
            self.add({key: Row(*row) for key, *row in block})
        return position
