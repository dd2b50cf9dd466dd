"""Erases users from a store, and from every file that a workdir and those made from it keep."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from rankcore.data import request_checks
from rankcore.data.dataset import Dataset
from rankcore.errors import RunError, UserError
from rankcore.evaluation import results
from rankcore.io import files, records
from rankcore.retrieval.requests import Histories
from rankcore.run import locks, preparation, relatives, versions
from rankcore.run.workdir import Workdir
from rankcore.serving import scrubbing, users
from rankcore.serving.store import Store, binding
from rankcore.serving.users import Erased
from rankjax import reporting, settings
from unitrec_jax.data import erasure
from unitrec_jax.data.corpus import Corpus
from unitrec_jax.serve import next_item

Record = tuple[str, type, Callable[[Any], Any]]  # Its folder, its type, and what scrubs it.


def _records(workdir: Workdir, erased: Erased) -> list[Record]:
    """List the records in which this kind of model keeps users."""
    if workdir.record["model"] != "unitrec":
        return [
            (users.HISTORIES, Histories, lambda each: scrubbing.histories_without(each, erased)),
            (preparation.STAGE, Dataset, lambda each: scrubbing.dataset_without(each, erased)),
        ]
    flag = functools.partial(scrubbing.flagged, erased)

    def shelf_without(shelf: next_item.Shelf) -> next_item.Shelf:
        log = erasure.log_without(shelf.log, flag)
        return shelf if log is shelf.log else dataclasses.replace(shelf, log=log)

    return [
        (next_item.STAGE, next_item.Shelf, shelf_without),
        (preparation.STAGE, Corpus, lambda each: erasure.corpus_without(each, flag)),
    ]


def _scrub_model(workdir: Workdir, erased: Erased) -> None:
    """Rewrite the records last, since they tell a later attempt that there is work left."""
    changed = {}
    for name, kind, without in _records(workdir, erased):
        if records.holds(folder := workdir / name):
            records.sweep(folder)
            before: Any = records.load(folder, kind)
            if (after := without(before)) is not before:
                changed[folder] = after
    if not changed:
        return
    workdir.raise_format()
    if cleared := scrubbing.clear_results(workdir):
        reporting.write_run(workdir, settings.stored(workdir, {}), cleared)
        results.save(workdir, cleared)
    elif (workdir / "results.json").exists():
        results.save(workdir, results.load(workdir))  # Without the deleted files' checksums.
    for folder, record in changed.items():
        records.replace(folder, record)


def _drop_candidate(home: files.Path) -> None:
    """Delete what a killed retraining has left. One that is running scrubs its model at the end."""
    if (home / versions.CANDIDATE).exists():
        with contextlib.suppress(UserError), locks.for_run(home):
            files.remove(home / versions.CANDIDATE)


def _homes(home: files.Path) -> Iterator[files.Path]:
    seen, pending = set(), [home]
    while pending:
        path = pending.pop()
        name = os.path.realpath(path) if files.is_local(path) else str(path)
        if name not in seen and (path / "config.json").exists():
            seen.add(name)
            pending += relatives.listed(path)
            yield path


def scrub(home: files.Path, erased: Erased) -> None:
    """Take these users out of the files of a workdir's models, and of its relatives."""
    for path in _homes(home) if erased else ():
        try:
            with locks.for_upkeep(path) if os.access(path, os.W_OK) else contextlib.nullcontext():
                _drop_candidate(path)
                for workdir in versions.every(path):
                    _scrub_model(workdir, erased)
            binding.own_store(path).purge(erased)
        except (UserError, OSError) as error:
            raise RunError(
                f"The erased users are no longer served, but {path} may still hold them: {error}"
            ) from None


def forget(workdir: Workdir, user_id: Any, store: Store | None = None) -> None:
    """Erase a user, whether or not anything is known of them. Doing it again is harmless."""
    if not (user := request_checks.unfloated(request_checks.identifier(user_id, "user_id"))):
        raise UserError("Name the user to erase.")
    if "\0" in user:
        raise UserError("No user's id holds a null character.")
    erased = Erased({users.digest(user): float("inf")})
    if workdir.record["model"] != "unitrec":  # It takes no events, and so has no store.
        store = store or binding.open_store(workdir)
        binding.bind(workdir, store)
        has_log = any(records.holds(workdir / n) for n in (users.HISTORIES, preparation.STAGE))
        # A log in local time can end after the present.
        until = max(time.time(), users.LoggedUsers(workdir).end if has_log else 0)
        erased = store.erase({user: until})
    scrub(workdir.home, erased)
