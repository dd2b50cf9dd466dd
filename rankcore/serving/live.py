"""A predictor that keeps up with its store, and writes to it."""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Collection, Sequence
from typing import Any

from rankcore.data import kinds, request_checks
from rankcore.errors import RunError
from rankcore.io import files
from rankcore.retrieval import patches, updates
from rankcore.retrieval.catalogue import Catalogue
from rankcore.run import watching
from rankcore.runtime import hosts
from rankcore.serving import edits, histories
from rankcore.serving.base import Service
from rankcore.serving.events import feed, intake
from rankcore.serving.events.received import Received
from rankcore.serving.predictor import CataloguePredictor
from rankcore.serving.rules import InForce, Rules
from rankcore.serving.store import ERASED, Change, Position, Unavailable, binding
from rankcore.serving.users import Erased, LiveUsers

RULES = "rules"  # A topic.
COUNTING_SHARE, COUNT_WITHIN = 0.05, 30  # Of the time, unless events would wait so many seconds.
# New vectors are searched exactly, until they are so many that the index is built again.
MIN_REINDEXED, REINDEXED_SHARE = 2000, 0.01


def _reindexed(catalogue: Catalogue) -> Catalogue:
    changed = sum(len(layer.rows) for layer in patches.layers(catalogue.dense.vectors))
    is_due = changed > max(MIN_REINDEXED, REINDEXED_SHARE * len(catalogue.origin))
    return catalogue.settled() if is_due and catalogue.dense.approximate else catalogue


class Live(Service):
    """Follows a store for many threads. A call takes `predictor` once, and so sees one state."""

    predictor: CataloguePredictor

    def __init__(self, trained: CataloguePredictor, serving: bool = False) -> None:
        """A server's goes on answering while the store is unavailable."""
        self._trained, self._serving, self.workdir = trained, serving, trained.workdir
        self._encoder = files.digest([self.workdir.record, self.workdir.serving])
        self._following, self._counting = threading.RLock(), threading.Lock()
        self._is_ready_to_write, self._count_at = False, 0.0
        self.store = binding.open_store(self.workdir)
        if serving:
            _ = self.earlier_updates  # While the workdir is still in its place.
            if self.workdir.store_url:
                self.ready_to_write()
        self._start(self.store.position())
        self.catch_up()
        self.count()

    def _start(self, position: Position) -> None:
        """Go back to the model as it was trained, to follow this store from its beginning."""
        self.predictor, self._seen = self._trained, Position(position.store)
        self._removed: set[str] = set()
        self._see_users(Erased())

    def _see_users(self, erased: Erased) -> None:
        """Read the latest events anew, so that none of an erased user stays in memory."""
        trained, start = self._trained, feed.learnt(self.workdir, self._seen.store)
        self.erased, self._feed = erased, feed.Feed(self.store, start, self._serving)
        self._counted: tuple[feed.Feed, int] | None = None
        users = LiveUsers(trained.can.users, self._feed.of, erased)
        can = dataclasses.replace(
            self.predictor.can, users=users, meanings=kinds.meanings(trained.data)
        )
        self.predictor = dataclasses.replace(self.predictor, can=can)

    def _apply(self, changes: Sequence[Change]) -> None:
        predictor, catalogue = self.predictor, self.predictor.catalogue
        for topic, subject, value, _ in changes:
            if topic == edits.PRESENT:
                (self._removed.discard if value else self._removed.add)(subject)
            elif topic == RULES:
                predictor = dataclasses.replace(predictor, rules=Rules.stored(value))
        encode = predictor.retriever.encoder.item_texts
        update = edits.update(changes, catalogue, self._removed, self._encoder, encode)
        if update.edits or update.kinds:
            predictor = predictor.on(_reindexed(catalogue.changed(update)))
        self.predictor = predictor
        if erased := {each.subject: each.value for each in changes if each.topic == ERASED}:
            self._see_users(Erased(self.erased | erased))

    def catch_up(self) -> None:
        """Take in what any process has stored."""
        with self._following:
            position, seen = self.store.position(prompt=self._serving), self._seen
            went_back = position.changes < seen.changes or position.events < seen.events
            if seen.store and (position.store != seen.store or went_back):
                self._start(position)  # It has been made anew, or restored from a backup.
            if position.changes > self._seen.changes:
                self._apply(self.store.changes(self._seen.changes))
            self._feed.follow(position)
            self._seen = position

    def count(self) -> None:
        """Let the counting signals follow the latest events, if they have not done so just now."""
        counter, state = self._trained.counter, (self._feed, self._feed.read_to)
        if counter is None or state == self._counted or time.monotonic() < self._count_at:
            return
        with self._counting:
            began, latest = time.monotonic(), state[0].latest()
            counted = counter(self.predictor.catalogue, latest)
            with self._following:
                catalogue = self.predictor.catalogue
                signals = {**catalogue.signals, **counted}
                self.predictor = self.predictor.on(dataclasses.replace(catalogue, signals=signals))
            pause = min((time.monotonic() - began) / COUNTING_SHARE, COUNT_WITHIN)
            self._counted, self._count_at = state, time.monotonic() + pause

    def latest_events(self) -> Received:
        """Return the latest of the events that the model has not been trained on."""
        return self._feed.latest()

    def current(self) -> CataloguePredictor:
        """Return the predictor, caught up unless several hosts must agree on what it sees."""
        if not hosts.many():
            self.catch_up()
            self.count()
        return self.predictor

    @functools.cached_property
    def earlier_updates(self) -> list[Change]:
        """The updates that a release before the store has left in the workdir."""
        return edits.of_earlier_releases(self.workdir, self._trained.catalogue)

    def ready_to_write(self) -> None:
        """Refuse a place that must not be written to, and move earlier updates into the store."""
        if watching.identity(self.workdir) != self._trained.identity:
            raise RunError(f"{self.workdir.path} is gone or holds another model. Load it again.")
        if not self.store.is_up:
            self.store.position(prompt=True)
        if not self._is_ready_to_write:
            binding.bind(self.workdir, self.store)
            self.store.put(self.earlier_updates, if_newer=True)
            self._is_ready_to_write = True

    def _put(self, changes: Sequence[Change]) -> None:
        if changes:
            self.ready_to_write()
            self.store.put(changes)
            self._see_own_write()

    def _see_own_write(self) -> None:
        with contextlib.suppress(Unavailable):  # The write is stored, and must be reported so.
            self.catch_up()

    def update(self, items: Any, remove: Collection[Any]) -> int:
        """Store an update whole or not at all. `items` is a table, or None."""
        removed = [request_checks.identifier(item, "An id") for item in remove]
        self.catch_up()
        predictor, given = self.predictor, updates.merged([])
        catalogue = predictor.catalogue
        if items is not None and len(items):
            updates.check_finite(items)
            known = catalogue.attributes, updates.Strict(), catalogue.items.names
            given = updates.read(items, predictor.data, *known)
        planned = catalogue.planned(given, removed, predictor.retriever.encoder.item_texts)
        self._put(edits.changes(edits.stated(given, planned, catalogue), self._encoder))
        return len(self.predictor.catalogue.rows)

    def rules(self) -> dict[str, Any]:
        return self.predictor.rules.model_dump()

    def set_rules(self, given: Any) -> dict[str, Any]:
        rules = Rules.read(given)
        self.catch_up()
        InForce.of(rules, self.predictor.catalogue)
        self._put([Change(RULES, None, rules.model_dump(), time.time())])
        return rules.model_dump()

    def add_events(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        read = intake.read(self.predictor, calls)
        events = [event for call in read for event in call if event]
        sightings = edits.sightings(intake.new_items(self.predictor, events), self._encoder)
        new: set[bytes] = set()
        if events:
            self.ready_to_write()
            self.store.put(sightings, if_newer=True)
            new = self.store.add({event.key: event.row for event in events})
            self._see_own_write()
        return [intake.receipt(self.predictor, call, new) for call in read]

    def user_ids(self) -> list[str]:
        """Return every user of the log and of the store."""
        return list(dict.fromkeys([*self.predictor.can.users.ids(), *self.store.user_ids()]))

    def events_of(self, user_id: str) -> list[dict[str, Any]]:
        predictor = self.predictor
        return histories.Stored.of(predictor.catalogue, predictor.can.users, user_id).listed()
