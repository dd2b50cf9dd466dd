"""Ranks one search on two cores: its keywords are read while the encoder runs."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from rankcore.data.tasks import Task
from rankcore.retrieval.base import Proposal, Signal
from rankcore.retrieval.blend import Blend
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.polls import Poll
from rankcore.retrieval.requests import Request
from rankcore.retrieval.retriever import Retrieved, Retriever
from rankcore.runtime import overlap


class _Answered(NamedTuple):
    """Stands in for a signal that has already made its proposal."""

    proposal: Proposal

    def propose(self, requests: Sequence[Request], depth: int) -> list[Proposal]:
        return [self.proposal] * len(requests)


def suits(retriever: Retriever, request: Request, k: int) -> bool:
    """Return whether a request is a search by keywords and more, which one round answers."""
    fitted = retriever.fitted_blend(request)
    is_worded = request.task == Task.SEARCH and fitted is not None and Bm25.name in fitted.signals
    return is_worded and k <= retriever.depth


def retrieve(retriever: Retriever, request: Request, k: int, rivals: bool) -> Retrieved:
    """Do as `Retriever.retrieve`, for a retriever whose `gathered` adds nothing of its own."""
    confined = retriever.confined(request)

    def read() -> tuple[Blend, Proposal]:
        (proposal,) = retriever.keywords.propose([confined], retriever.depth)
        return retriever.blend_for(request), proposal

    vectors, keywords = overlap.both(lambda: retriever.embed([confined]), read)
    chosen, proposal = keywords
    signals = {**retriever.catalogue.signals, Bm25.name: cast(Signal, _Answered(proposal))}
    poll = Poll(retriever.consulted(request, chosen), retriever.depth)
    (found,) = (poll if rivals else poll.pruned(chosen, k)).candidates(signals, [confined], vectors)
    return Retrieved(chosen, found.rank(chosen, k), (found,))
