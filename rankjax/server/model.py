"""The model that is being served, which follows its workdir: updates, and retrained models."""

import contextlib
import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from rankcore.data.sources import Dropped
from rankcore.errors import RunError, UserError
from rankcore.io import files
from rankcore.run import watching
from rankcore.run.workdir import Workdir
from rankcore.runtime import progress
from uia_jax.serve.live import Live
from uia_jax.serve.predictor import Predictor

LOOK_SECONDS, RETRY_SECONDS = 0.2, 5  # A bucket is only looked at as often as a failure is retried.


class _Opened(NamedTuple):
    source: Hashable
    first: Any  # The predictor of a model that has no catalogue.
    live: Live | None


class Model:
    def __init__(self, path: str, open_predictor: Callable[[Workdir], Any]) -> None:
        """Returns once it is warm."""
        self._path, self._open_predictor = path, open_predictor
        self._opened = self._open()

    def _find(self) -> tuple[Workdir, Hashable]:
        """Past any link, so that repointing one cannot mix two models' files."""
        path = files.resolve(self._path)
        workdir = Workdir(os.path.realpath(path) if files.is_local(path) else path)
        return workdir, (str(workdir.path), watching.identity(workdir))

    def _open(self) -> _Opened:
        workdir, source = self._find()
        predictor = self._open_predictor(workdir)
        if hasattr(predictor, "warm"):
            predictor.warm()
        else:
            predictor.answer([predictor.parse({"history": ["a"], "candidates": ["a"]})])
        if isinstance(predictor, Predictor):
            return _Opened(source, None, Live(predictor, warm=True))
        return _Opened(source, predictor, None)

    @property
    def predictor(self) -> Any:
        opened = self._opened
        return opened.live.predictor if opened.live else opened.first

    def answer(self, lines: list[Any]) -> list[Any]:
        """For each `predict` line, its answer or its UserError."""
        predictor, results, parsed = self.predictor, {}, {}
        for at, line in enumerate(lines):
            try:
                parsed[at] = predictor.parse(line)
            except UserError as error:
                results[at] = error
        results.update(zip(parsed, predictor.answer(list(parsed.values())), strict=True))
        return [results[at] for at in range(len(lines))]

    def update(self, upsert: list[Any], remove: list[Any]) -> int:
        """The number of items afterwards."""
        source, _, live = self._opened
        if live is None:
            raise UserError("This model has no catalogue: each request brings its candidates.")
        if self._find()[1] != source:
            raise RunError("Another model is taking this one's place. Send the update again.")
        return len(live.update(upsert, remove, _NoneDropped()).rows)

    def follow(self) -> None:
        workdir, source = self._find()
        if source == self._opened.source:
            if self._opened.live:
                self._opened.live.catch_up()
        elif (workdir / "metrics.json").exists() or workdir.imported:  # Its run has ended.
            self._opened = self._open()
            progress.say(f"Now serving the model in {workdir.path}.")

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        stopped = threading.Event()

        def keep_up() -> None:
            usual, told = LOOK_SECONDS if files.is_local(self._path) else RETRY_SECONDS, None
            while not stopped.wait(RETRY_SECONDS if told else usual):
                try:
                    self.follow()
                    told = None
                except Exception as error:  # Whatever it is, the model in hand still answers.
                    if str(error) != told:
                        progress.say(f"Still serving what was loaded before. {error}")
                    told = str(error) or repr(error)

        thread = threading.Thread(target=keep_up, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


class _NoneDropped(Dropped):
    """A client would never read a notice, and would take the whole update as stored."""

    def note(self, reason: str, count: int, *_: Any, **__: Any) -> None:
        if count:
            raise UserError(f"The update has {reason}. Nothing was changed.")
