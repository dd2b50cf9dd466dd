"""Answers the lines of a model that ranks a catalogue: ids and texts in, ids and texts out."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from rankcore.config import DataConfig
from rankcore.data import request_checks
from rankcore.data.tasks import Task
from rankcore.errors import unknown
from rankcore.io import files
from rankcore.retrieval.base import Signal
from rankcore.retrieval.blend import Ranking
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.facts import Facts
from rankcore.retrieval.filters import Conditions
from rankcore.retrieval.polls import DEEPER
from rankcore.retrieval.requests import Request
from rankcore.retrieval.retriever import Retrieved, Retriever
from rankcore.run.workdir import Workdir
from rankcore.serving import facets, hits, matches, reasons, rules, vectors
from rankcore.serving.asked import Asked, RankOptions
from rankcore.serving.base import Predictor
from rankcore.serving.events.received import Received
from rankcore.serving.lines import Capabilities, LineReader
from rankcore.serving.rules import InForce, Rules
from rankcore.serving.schema import DEFAULT_K, CatalogueLine, Hit, Results

if TYPE_CHECKING:
    from rankcore.serving.live import Live

EXAMPLES = 30  # Of users, and of an attribute's values.


class LastStage(Protocol):
    """Reorders the top of a retriever's rankings."""

    @property
    def depth(self) -> int:
        """The results that it looks at."""

    def __call__(
        self, retriever: Retriever, requests: Sequence[Request], rankings: Sequence[Ranking]
    ) -> list[Ranking]: ...

    def warm(self) -> None: ...


@dataclasses.dataclass(frozen=True)
class CataloguePredictor(Predictor):
    """Sees one catalogue for good. `on` gives a predictor that sees a later one."""

    schema: ClassVar[type[CatalogueLine]] = CatalogueLine
    workdir: Workdir
    identity: Hashable  # Of the workdir's model, taken before it was read.
    data: DataConfig  # Names the columns of an update.
    retriever: Retriever
    can: Capabilities
    last_stage: LastStage | None = None
    # Gives the signals that count events, as they are after some more.
    counter: Callable[[Catalogue, Received], Mapping[str, Signal]] | None = None
    rules: Rules = dataclasses.field(default_factory=Rules)

    @property
    def catalogue(self) -> Catalogue:
        return self.retriever.catalogue

    def on(self, catalogue: Catalogue) -> Self:
        return dataclasses.replace(self, retriever=self.retriever.on(catalogue))

    def service(self, serving: bool = False) -> "Live":
        from rankcore.serving.live import Live  # Training need not import SQLAlchemy.

        return Live(self, serving)

    @functools.cached_property
    def _in_force(self) -> InForce:
        return InForce.of(self.rules, self.catalogue)

    def read(self, line: CatalogueLine) -> Asked:
        asked = self._unpinned(line)
        if not len(pins := self._in_force.pins(asked.request)):
            return asked
        request = self._within(asked, self.catalogue.attributes.allowed(asked.conditions))
        return asked._replace(pinned=pins[request.permits(pins)])

    def _unpinned(self, line: CatalogueLine) -> Asked:
        catalogue, reader = self.catalogue, LineReader(self.catalogue, self.can)
        request, conditions = reader.request(line), catalogue.attributes.conditions(line.filter)
        if line.signal is not None and line.signal not in catalogue.signals:
            raise unknown("signal", line.signal[:40], catalogue.signals)
        if line.group_by is not None:
            hits.group_column(catalogue, line.group_by)
        hits.attribute_columns(catalogue, line.attributes)
        facets.chosen(catalogue.attributes, line.facets)
        k = line.k or (len(line.candidates) if line.candidates else DEFAULT_K)
        options = RankOptions(k, line.offset, line.group_by, line.explain, line.signal)
        if line.candidates is None:
            return Asked(request, options, conditions, None, [], line)
        # An item without attributes passes only negations.
        passes = all(each.negated for _, each in conditions + self._in_force.conditions)
        excluded = self._in_force.blocked.union(line.exclude)
        strangers = [
            item
            for item in dict.fromkeys(line.candidates if passes else ())
            if item not in excluded and reader.row(item) is catalogue.rows.ever(item) is None
        ]
        return Asked(request, options, conditions, reader.rows(line.candidates), strangers, line)

    def _retrieve(
        self, requests: list[Request], count: int, options: RankOptions
    ) -> list[Retrieved]:
        """Return at least `count` results each, where so many items qualify."""
        rivals = options.explain  # A reason tells what lifted a result above an ordinary candidate.
        if options.signal or not self.last_stage:
            return self.retriever.retrieve(requests, count, options.signal, rivals)
        found = self.retriever.retrieve(requests, max(count, self.last_stage.depth), rivals=rivals)
        reranked = self.last_stage(self.retriever, requests, [each.ranking for each in found])
        return [each._replace(ranking=r) for each, r in zip(found, reranked, strict=True)]

    def _grouped(
        self, requests: list[Request], options: RankOptions, count: int
    ) -> list[Retrieved]:
        """Retrieve ever more, until each request has its groups or has no further items."""
        column, wanted = (
            hits.group_column(self.catalogue, str(options.group_by)),
            options.offset + options.k,
        )
        answers = []
        for request, found in zip(requests, self._retrieve(requests, count, options), strict=True):
            best = hits.best_of_groups(found.ranking, column)
            if len(best.rows) < wanted and len(found.ranking.rows) >= count:
                answers += self._grouped([request], options, DEEPER * count)
            else:
                answers.append(found._replace(ranking=best))
        return answers

    def _facts(self, asked: Asked, fitting: matches.Matches) -> Facts:
        catalogue, history = self.catalogue, asked.request.history
        if 0 < self.can.history <= len(history):  # Counts are of all of it, not of its end.
            unlimited = dataclasses.replace(self.can, history=sys.maxsize)
            history = LineReader(catalogue, unlimited).request(asked.line).history
        return reasons.facts_of(fitting, history, catalogue.memo(reasons.counts_of, self.workdir))

    def _results(
        self, asked: Asked, found: Retrieved, rows: np.ndarray, known: list[Hit]
    ) -> Results:
        """Complete the answer to a line whose known results are these `rows`."""
        options = asked.options
        listed = hits.unknown_last(known, asked.unknown)[options.offset :][: options.k]
        rows = rows[options.offset :]
        fitting = matches.Matches(self.retriever, found)
        if options.explain:
            rules.explain_pinned(listed[: (pins := len(asked.pinned[options.offset :]))])
            ranked, own = listed[pins:], rows[pins:]
            told = reasons.reasons(self.catalogue, self._facts(asked, fitting), found, own)
            for hit, shares, why in itertools.zip_longest(ranked, found.shares(own), told):
                hit["shares"], hit["reasons"] = shares or {}, why or []
        if names := asked.line.attributes:
            hits.add_attributes(listed, rows, hits.attribute_columns(self.catalogue, names))
        personalized = len(asked.request.history) > 0
        answer = Results(results=listed, personalized=personalized)
        return answer if asked.hits_only else self._with_matches(answer, asked, fitting)

    def _with_matches(self, answer: Results, asked: Asked, fitting: matches.Matches) -> Results:
        """Add what an answer says of all the items that fit, beyond its page of results."""
        attributes = self.catalogue.attributes

        def passing(conditions: Conditions) -> np.ndarray:
            return fitting.rows(self._within(asked, attributes.allowed(conditions)))

        if asked.request.task == Task.SEARCH:
            answer["matched"] = len(asked.pinned) > 0 or fitting.any()
            if corrected := fitting.corrected():
                answer["corrected"] = corrected
        if (names := facets.chosen(attributes, asked.line.facets)) is not None:
            answer["facets"] = facets.counted(attributes, names, asked.conditions, passing)
        return answer

    def _within(self, asked: Asked, allowed: np.ndarray | None) -> Request:
        """Confine a request to its candidates, and to what its filter and the rules allow."""
        if asked.candidates is not None:
            listed = np.zeros(len(self.catalogue.origin), bool)
            listed[asked.candidates] = True
            allowed = listed if allowed is None else listed & allowed
        return asked.request._replace(allowed=self._in_force.confined(allowed))

    def _unranked(self, asked: Asked, allowed: np.ndarray | None) -> Request:
        """Return the request for the results that follow the pinned ones."""
        request, pinned = self._within(asked, allowed), asked.pinned
        return (
            request._replace(barred=np.append(request.barred, pinned)) if len(pinned) else request
        )

    def respond(self, asked: Sequence[Asked]) -> list[Results]:
        overlaps = not self.last_stage  # A reranker uses every core already.
        blocks = self.retriever.by_block(self._respond, asked, overlaps)
        return [answer for block in blocks for answer in block]

    def _respond(self, asked: Sequence[Asked]) -> list[Results]:
        filters = dict.fromkeys(each.conditions for each in asked)
        allowed = {each: self.catalogue.attributes.allowed(each) for each in filters}
        found: dict[int, Retrieved] = {}
        for options in dict.fromkeys(each.options for each in asked):
            places = [at for at, each in enumerate(asked) if each.options == options]
            requests = [self._unranked(asked[at], allowed[asked[at].conditions]) for at in places]
            count = options.offset + options.k
            if options.group_by is None:
                retrieved = self._retrieve(requests, count, options)
            else:
                retrieved = self._grouped(requests, options, max(count, self.retriever.depth))
            found.update(zip(places, retrieved, strict=True))
        rankings = [each.shown(found[at].ranking) for at, each in enumerate(asked)]
        return [
            self._results(asked[at], found[at], rankings[at].rows, known)
            for at, known in enumerate(hits.listed(rankings, self.catalogue.items))
        ]

    def embed(self, texts: list[str], task: Task | None = None) -> np.ndarray:
        encoder = self.retriever.encoder
        texts = [request_checks.text(text, "Each text") for text in texts]
        if task is None:
            return encoder.item_texts(texts)
        return encoder.request_texts([(task, text) for text in texts])

    def token_count(self, texts: list[str]) -> int:
        return self.retriever.encoder.token_count(texts)

    def export_items(self, path: files.Path) -> int:
        vectors.export(self.catalogue, path)
        return len(self.catalogue.rows)

    def _some_users(self, count: int) -> list[str]:
        return self.can.users.examples(count) if self.can.history else []

    def about(self) -> dict[str, Any]:
        return {
            "tasks": [task.label for task in self.can.tasks],
            "items": len(self.catalogue.rows),
            "signals": list(self.catalogue.signals),
            "attributes": [
                {"name": name, "type": attribute.kind, "examples": attribute.commonest(EXAMPLES)}
                for name, attribute in self.catalogue.attributes.items()
            ],
            "users": self._some_users(EXAMPLES),
        }

    def warm(self) -> None:
        item = next(iter(self.catalogue.rows))
        asked = [(task, item) for task in self.can.tasks]
        if Task.SEARCH in self.can.tasks:  # One that names no item is ranked in another way.
            asked.insert(0, (Task.SEARCH, "?"))
        parsed = [
            self.parse({"task": task.label, "request": request, "user_id": user})
            for (task, request), user in itertools.product(asked, [None, *self._some_users(1)])
        ]
        # A network compiles one shape for a single request, and another for many.
        for batch in (*([each] for each in parsed), parsed, parsed[-1:] * 100):
            self.answer(batch)
        self.catalogue.memo(reasons.counts_of, self.workdir)
        self.retriever.encoder.warm()
        matches.bar(self.retriever)
        if self.last_stage:
            self.last_stage.warm()
