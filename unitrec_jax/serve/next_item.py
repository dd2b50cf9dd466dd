"""Answers `predict` lines with the next-item model: its top k, or the scores of candidates."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rankcore.errors import UserError
from rankcore.io import records
from rankcore.run.weights import WeightsId
from rankcore.run.workdir import Workdir
from rankcore.runtime import devices
from rankcore.runtime.devices import Params
from rankcore.serving import base
from rankcore.serving.schema import Entry, Hit, NextItemLine, Results
from unitrec_jax.config import UnitrecConfig
from unitrec_jax.data import readers
from unitrec_jax.data.corpus import Log
from unitrec_jax.model import next_item as vectors
from unitrec_jax.model import sentences
from unitrec_jax.rank.catalogue import Catalogue, top

STAGE = "shelf"

Item = int | str  # A row of the catalogue, or the text of an item that is not in it.


@dataclasses.dataclass(frozen=True)
class Shelf:
    """All that serving needs of the data."""

    ids: pa.Array
    texts: pa.Array
    catalogue: Catalogue
    log: Log
    evaluated: Catalogue | None = None  # The catalogue before a refit on every event.


def load(workdir: Workdir, evaluated: bool) -> tuple[Params, Shelf]:
    """Return the weights and the shelf that are served, or else those that were evaluated."""
    shelf = records.load(workdir / STAGE, Shelf)
    if not (evaluated and shelf.evaluated):
        return devices.replicate(workdir.served_params()), shelf
    params = workdir.weights.load(WeightsId.from_json(workdir.serving["evaluated"]))
    return devices.replicate(params), dataclasses.replace(shelf, catalogue=shelf.evaluated)


class Request(NamedTuple):
    """A checked line, with its items found in the catalogue or kept as texts."""

    history: list[Item]
    times: np.ndarray
    candidates: list[Item] | None  # None: the whole catalogue.
    excluded: list[int]
    k: int


def _rows(names: pa.Array) -> dict[str, int]:
    return {name: row for row, name in reversed(list(enumerate(names.to_pylist())))}


class Predictor(base.Predictor):
    """Ranks the whole catalogue for a history, or scores the candidates that a line brings."""

    schema = NextItemLine

    def __init__(self, config: UnitrecConfig, workdir: Workdir, evaluated: bool = False) -> None:
        self.config, self._workdir = config, workdir
        self.params, self._shelf = load(workdir, evaluated)
        self._by_id, self._by_text, self._by_user = map(
            _rows, (self._shelf.ids, self._shelf.texts, self._shelf.log.users)
        )

    @functools.cached_property
    def _encoder(self) -> sentences.Encoder:
        params = self._workdir.weights.load(sentences.WEIGHTS)
        return sentences.Encoder(self.config, self._workdir.backbone, params)

    def warm(self) -> None:
        """Compile what requests need."""
        history = [{"item_id": self._shelf.ids[0].as_py()}] * self.config.next_item.turns
        for count in (1, 2 * devices.count()):
            self.answer([self.parse({"history": history})] * count)
        if self.config.next_item.content:
            self._encoder.warm()

    def _item(self, entry: Entry, field: str) -> Item:
        """Find an item by its id if that is known, and otherwise by its text."""
        if entry.item_id in self._by_id:
            return self._by_id[str(entry.item_id)]
        if entry.text is None:
            name = entry.item_id
            named = "has no item_id" if name is None else f"has the unknown id {name!r}"
            raise UserError(f"An item of {field} {named}. Give a new item's `text`.")
        cleaned = readers.of(self.config.data).clean(entry.text)
        return self._by_text.get(cleaned, cleaned)

    def _past(self, line: NextItemLine) -> tuple[list[Item], np.ndarray]:
        if line.history is not None:
            times = [entry.timestamp for entry in line.history]
            begins = [
                t is None or t != before for before, t in zip([None, *times], times, strict=False)
            ]
            return [self._item(entry, "history") for entry in line.history], np.cumsum(begins)
        if line.user_id is None:
            raise UserError("The line needs a `history` or a `user_id`.")
        user, log = self._by_user.get(line.user_id), self._shelf.log
        span = slice(0) if user is None else slice(*log.items.offsets[user : user + 2])
        return log.items.values[span].tolist(), log.times[span]

    def read(self, line: NextItemLine) -> Request:
        candidates = [self._item(entry, "candidates") for entry in line.candidates or ()]
        return Request(
            *self._past(line),
            None if line.candidates is None else candidates,
            [self._by_id[name] for name in line.exclude if name in self._by_id],
            line.k,
        )

    def _with(self, texts: Sequence[str]) -> Catalogue:
        """Return the catalogue, and after it items that are known by their text alone."""
        known = self._shelf.catalogue
        if not texts:
            return known
        content = self.config.next_item.content
        encoded = self._encoder(texts) if content else np.zeros((len(texts), 0), np.float32)
        added = vectors.item_vectors(self.params, encoded, ids=np.full(len(texts), -1))
        return Catalogue(np.vstack([known.vectors, added]), np.pad(known.counts, (0, len(texts))))

    def _best(self, request: Request, scores: np.ndarray) -> Results:
        shelf, again = self._shelf, self.config.next_item.repeats
        had = [item for item in request.history if isinstance(item, int) and not again]
        rows = top(scores[: len(shelf.ids)], np.array(had + request.excluded, int), request.k)
        columns = (
            shelf.ids.take(rows).to_pylist(),
            scores[rows].tolist(),
            shelf.texts.take(rows).to_pylist(),
        )
        hits = zip(*columns, strict=True)
        listed = [Hit(item_id=i, score=s, text=t) for i, s, t in hits]
        return Results(results=listed, personalized=bool(request.history))

    def respond(self, requests: Sequence[Request]) -> list[Any]:
        named = (item for r in requests for item in (*r.history, *(r.candidates or ())))
        new = list(dict.fromkeys(item for item in named if isinstance(item, str)))
        catalogue = self._with(new)
        places = {name: len(self._shelf.ids) + at for at, name in enumerate(new)}

        def rows(items: Sequence[Item]) -> np.ndarray:
            return np.array([places[i] if isinstance(i, str) else i for i in items], int)

        answers: list[Any] = []
        for start in range(0, len(requests), catalogue.block):
            block = requests[start : start + catalogue.block]
            pasts = [(rows(request.history), request.times) for request in block]
            scored = catalogue.scores(self.config.next_item, self.params, pasts)
            for request, scores in zip(block, scored, strict=True):
                if request.candidates is None:
                    answers.append(self._best(request, scores))
                else:
                    given = scores[rows(request.candidates)].tolist()
                    answers.append({"score": given, "discriminative": given, "perplexity": None})
        return answers
