"""Ranks a shop's catalogue by every signal."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rankcore.data.tasks import Task
from rankcore.evaluation.log_queries import NEW
from rankcore.retrieval import blend
from rankcore.retrieval.batches import Batch
from rankcore.retrieval.blend import Blend, Candidates, Weights
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.polls import Names, Poll
from rankcore.retrieval.query_clicks import QueryClicks
from rankcore.retrieval.requests import Request, is_in
from rankcore.retrieval.retriever import Retriever
from rankjax.shop.adapters.joint import Joint
from rankjax.shop.queries import personal_kind
from rankjax.shop.ranking.curves import Curves
from rankjax.shop.signals import table
from rankjax.shop.signals.trends import RecentPopularity

HISTORY_DECAY = 0.7
MAX_PHRASE = 500  # Characters, which keeps the pattern small.
OPEN_FROM = 4  # Characters. A shorter search, such as `car`, begins too many unrelated words.


def _have_phrase(texts: pa.Array, phrase: str) -> np.ndarray:
    """Flag the texts that have these words side by side, in any letter case.

    The last may be unfinished, or doormats would sink at the fourth letter of their name.
    """
    words = r"\s+".join(map(re.escape, phrase[:MAX_PHRASE].split()))
    finished = len(phrase) < OPEN_FROM or phrase[-1].isspace()
    # Unicode's classes take a millisecond to compile, which is much of a search.
    gap = "[^0-9a-z]" if pc.all(pc.string_is_ascii(texts)).as_py() else r"[^\pL\pN]"
    pattern = f"(^|{gap}){words}" + f"($|{gap})" * finished
    return np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=True))


@dataclasses.dataclass(frozen=True)
class ShopRetriever(Retriever):
    """Blends by the curves that were learnt for each kind of request, or by fixed weights."""

    depth = 64
    block = 256  # Several signals hold a score of every item for each.
    curves: Mapping[str, Curves] = dataclasses.field(default_factory=dict)

    def _respelt(self, request: Request) -> Request:
        """Correct a search, unless the log has searches that show how shoppers misspell."""
        clicks = cast(QueryClicks, self.catalogue.signals[QueryClicks.name])
        if request.task != Task.SEARCH or Task.SEARCH.label in clicks.chosen:
            return request
        return request._replace(text=self.reading(request.text).text)

    def embed(self, asked: Sequence[Request]) -> np.ndarray:
        """Return the vector of each request's text, or the mean of its basket's or history's."""
        items = self.catalogue.dense.vectors
        vectors = np.zeros((len(asked), self.encoder.width), np.float32)
        users = [at for at, each in enumerate(asked) if each.task == Task.RECOMMEND]
        baskets = [at for at, each in enumerate(asked) if len(each.items) > 1]
        if users:
            habits = Batch.of(asked).habits
            shares = habits.shares(HISTORY_DECAY).astype(np.float32)
            for at in users:
                span = habits.span(at)
                vectors[at] = shares[span] @ items[habits.items_P[span]]
        for at in baskets:
            vectors[at] = items[np.array(asked[at].items)].mean(0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        if worded := sorted({*range(len(asked))} - {*users, *baskets}):
            vectors[worded] = super().embed([self._respelt(asked[at]) for at in worded])
        return vectors

    def _with_matches(self, request: Request) -> Request:
        if request.task != Task.SEARCH or not len(rows := np.sort(self.reading(request.text).rows)):
            return request
        verbatim = _have_phrase(self.catalogue.items.texts.take(rows), request.text)
        return request._replace(matches=rows, verbatim=rows[verbatim])

    def consulted(self, request: Request, chosen: Blend) -> Names:
        """Spare the signals that the blend does not read. One that proposes any item must stay."""
        if request.task == Task.SEARCH:
            return super().consulted(request, chosen)
        names = tuple(chosen.signals)
        return names if Joint.name in names or Dense.name in names else (*names, Dense.name)

    def gathered(self, asked: Sequence[Request], poll: Poll) -> list[Candidates]:
        return super().gathered(Batch(map(self._with_matches, asked)), poll)

    def confined(self, request: Request) -> Request:
        """Also leave out of a shelf what has its own item's very title, such as a second code."""
        if request.items and self.settings.exclude_self:
            twins = self.catalogue.same_text(request.items)
            request = request._replace(barred=np.append(request.barred, twins))
        return super().confined(request)

    def kind_of(self, request: Request) -> str:
        if request.task == Task.RECOMMEND and NEW in self.curves:
            wants_new = is_in(request.history.items, np.sort(request.barred)).all()
            return NEW if wants_new else "recommend"
        kind = super().kind_of(request)
        return (
            personal_kind(kind) if request.history and personal_kind(kind) in self.curves else kind
        )

    def fitted_blend(self, request: Request) -> Blend:
        if request.task == Task.RECOMMEND and not len(request.history):
            return blend.alone(RecentPopularity.name)
        learnt = self.curves.get(self.kind_of(request))
        return learnt or Weights(table.prior(request.task, self.catalogue.signals))
