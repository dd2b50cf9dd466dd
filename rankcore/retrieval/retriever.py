"""Ranks a catalogue for requests: asks the signals for candidates, and blends their scores."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from rankcore.data.tasks import Task
from rankcore.retrieval import blend, rankings
from rankcore.retrieval.blend import Blend, Candidates, Ranking
from rankcore.retrieval.bm25 import REMEMBERED, Bm25, Reading
from rankcore.retrieval.catalogue import Catalogue
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.polls import Names, Poll
from rankcore.retrieval.requests import NO_ROWS, Request
from rankcore.runtime import overlap, progress

VECTORS_ALONE = blend.alone(Dense.name)
RANKING = "Ranking items for each query"
Question = TypeVar("Question")
Answer = TypeVar("Answer")


class TextEncoder(Protocol):
    """Gives items and requests vectors whose product is their score."""

    @property
    def width(self) -> int: ...

    def item_texts(self, texts: list[str]) -> np.ndarray:
        """Return the vectors of items, [texts, width]."""

    def request_texts(self, asked: Sequence[tuple[int, str]]) -> np.ndarray:
        """Return the vectors of requests, each a task and a text."""

    def token_count(self, texts: list[str]) -> int: ...

    def warm(self) -> None:
        """Compile every shape that a text can meet."""


@dataclasses.dataclass(frozen=True)
class Settings:
    """How requests are read."""

    exclude_self: bool  # Removes an item request from its own results.
    history: int  # The past events that the model reads.

    def confined(self, request: Request) -> Request:
        if not (self.exclude_self and request.items):
            return request
        return request._replace(barred=np.append(request.barred, request.items))


class Retrieved(NamedTuple):
    """A request's results, with the rounds of candidates that they were taken from."""

    blend: Blend
    ranking: Ranking = Ranking(NO_ROWS, np.zeros(0, np.float32))
    rounds: tuple[Candidates, ...] = ()

    def extended(self, candidates: Candidates, ranking: Ranking) -> "Retrieved":
        """Fill the ranking up to as many results as a deeper one has. Its own keep their places."""
        (rows, scores), k = ranking, len(ranking.rows)
        if self.rounds:
            new = ~np.isin(rows, self.ranking.rows)
            rows = np.append(self.ranking.rows, rows[new])[:k]
            scores = np.minimum.accumulate(np.append(self.ranking.scores, scores[new]))[:k]
        return Retrieved(self.blend, Ranking(rows, scores), (*self.rounds, candidates))

    def shares(self, rows: np.ndarray) -> list[dict[str, float]]:
        """Return each signal's part of the scores of some of the results."""
        found: dict[int, dict[str, float]] = {}
        for candidates in reversed(self.rounds):
            shares = self.blend.shares(candidates)
            for at in np.flatnonzero(np.isin(candidates.rows, rows)):
                found[candidates.rows[at]] = {name: float(s[at]) for name, s in shares.items()}
        return [found[row] for row in rows]


@dataclasses.dataclass(frozen=True)
class Retriever:
    """Ranks by the text vectors alone. A model's subclass says how to blend the other signals."""

    depth: ClassVar[int] = blend.DEPTH  # The candidates that each signal first proposes.
    block: ClassVar[int] = 1024  # Requests at a time.
    encoder: TextEncoder
    catalogue: Catalogue
    settings: Settings

    @property
    def keywords(self) -> Bm25:
        return cast(Bm25, self.catalogue.signals[Bm25.name])

    def on(self, catalogue: Catalogue) -> Self:
        """Return the retriever that serves a later version of its catalogue."""
        return dataclasses.replace(self, catalogue=catalogue.serving())

    @functools.cached_property
    def reading(self) -> Callable[[str], Reading]:
        """A function that says what a search means. The words of one token are its dictionary."""
        count = self.encoder.token_count
        read = functools.partial(
            self.keywords.reading, is_word=lambda w: count([w]) <= count(["a"])
        )
        return functools.lru_cache(REMEMBERED)(read)

    def embed(self, asked: Sequence[Request]) -> np.ndarray:
        """Return the requests' vectors."""
        return self.encoder.request_texts([(request.task, request.text) for request in asked])

    def kind_of(self, request: Request) -> str:
        """Return the name of the queries that the request is evaluated among."""
        return Task(request.task).label

    def fitted_blend(self, request: Request) -> Blend | None:
        """Return the blend that was chosen for such requests, if there is one."""
        return None

    def blend_for(self, request: Request) -> Blend:
        chosen = self.fitted_blend(request)
        if chosen is None:
            return VECTORS_ALONE
        if request.task != Task.SEARCH:
            return chosen
        named = self.keywords.named(request.text).tolist()
        titled = self.keywords.titled(request.text, self.catalogue.items.texts)
        return blend.Pinned(chosen, tuple(named), tuple(titled)) if named or titled else chosen

    def confined(self, request: Request) -> Request:
        """Bar the items that must not answer the request, such as removed ones."""
        if len(self.catalogue.removed):
            present, allowed = self.catalogue.present, request.allowed
            request = request._replace(allowed=present if allowed is None else allowed & present)
        return self.settings.confined(request)

    def consulted(self, request: Request, chosen: Blend) -> Names:
        """Return the signals that are asked for a request's candidates."""
        return (Dense.name,) if chosen == VECTORS_ALONE else tuple(self.catalogue.signals)

    def gathered(self, asked: Sequence[Request], poll: Poll) -> list[Candidates]:
        """Return the candidates of one block of confined requests."""
        return poll.candidates(self.catalogue.signals, asked, self.embed(asked))

    def by_block(
        self,
        work: Callable[[Sequence[Question]], Answer],
        asked: Sequence[Question],
        overlaps: bool = True,
    ) -> list[Answer]:
        """Return what `work` makes of each block of requests, so that few candidates are held."""
        blocks = [asked[start : start + self.block] for start in range(0, len(asked), self.block)]
        done = (overlap.mapped if overlaps else map)(work, blocks)
        return [each for _, each in zip(progress.track(blocks, RANKING), done, strict=True)]

    def _polled(self, asked: Sequence[Request], poll: Poll) -> Iterator[Candidates]:
        for block in progress.blocks(len(asked), self.block, RANKING):
            yield from self.gathered([self.confined(request) for request in asked[block]], poll)

    def candidates(
        self, asked: Sequence[Request], depth: int | None = None
    ) -> Iterator[Candidates]:
        """Yield the items that any signal proposes for each request."""
        return self._polled(asked, Poll(tuple(self.catalogue.signals), depth or self.depth))

    def retrieve(
        self, asked: Sequence[Request], k: int, signal: str | None = None, rivals: bool = False
    ) -> list[Retrieved]:
        """Return each request's best `k` items, by its blend or by one `signal`.

        A round's depth is fixed, and it gives no more results than that. A deeper round only
        adds to them, so a larger `k` never changes the first results, and pages fit together.
        With `rivals`, the rounds also hold the candidates that had no chance.
        """
        found = [Retrieved(blend.alone(signal) if signal else self.blend_for(r)) for r in asked]
        groups = collections.defaultdict(list)
        for at, (request, each) in enumerate(zip(asked, found, strict=True)):
            names = (signal,) if signal else self.consulted(request, each.blend)
            poll, may_prune = Poll.first(names, self.depth), request.task == Task.SEARCH
            groups[poll.pruned(each.blend, k) if may_prune and not rivals else poll].append(at)
        for poll, pending in groups.items():
            while pending:
                rounds, depth = list(self._polled([asked[at] for at in pending], poll)), poll.depth
                best = rankings.by_each(rounds, [found[at].blend for at in pending], min(k, depth))
                for at, candidates, ranking in zip(pending, rounds, best, strict=True):
                    found[at] = found[at].extended(candidates, ranking)
                pending = [at for at in pending if len(found[at].ranking.rows) == depth < k]
                poll = poll.deeper()
        return found

    def rank(self, asked: Sequence[Request], k: int) -> list[Ranking]:
        def rankings_of(block: Sequence[Request]) -> list[Ranking]:
            return [each.ranking for each in self.retrieve(block, k)]

        return list(itertools.chain(*self.by_block(rankings_of, asked, overlaps=False)))
