"""Stores and opens a joint model's workdir."""

import dataclasses
from typing import NamedTuple

from rankcore.data.tasks import Task
from rankcore.retrieval import blend
from rankcore.retrieval.base import by_name
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.dense import Dense
from rankcore.retrieval.popularity import Popularity
from rankcore.retrieval.query_clicks import QueryClicks
from rankcore.retrieval.requests import HISTORY, Request
from rankcore.retrieval.retriever import Retriever, Settings
from rankcore.retrieval.visits import Rhythm
from rankcore.run import watching
from rankcore.run.workdir import Workdir
from rankcore.serving import stored
from rankcore.serving.lines import Capabilities
from rankcore.serving.predictor import CataloguePredictor
from rankcore.serving.users import LoggedUsers
from uia_jax.joint.baselines.signal import Peer
from uia_jax.joint.config import JointConfig
from uia_jax.joint.signal import Joint
from uia_jax.serve import serving as towers

SIGNALS = by_name(Dense, Bm25, QueryClicks, Popularity, Joint, Peer)


@dataclasses.dataclass(frozen=True)
class JointRetriever(Retriever):
    """Ranks by the trained network alone. The other signals are there to compare it with."""

    @property
    def network(self) -> Joint | Peer:
        return next(s for s in self.catalogue.signals.values() if isinstance(s, Joint | Peer))

    @property
    def tasks(self) -> tuple[Task, ...]:
        return tuple(map(Task.named, self.network.tasks))

    def fitted_blend(self, request: Request) -> blend.Blend:
        return blend.alone(self.network.name)


class Shoppers(NamedTuple):
    """What `serving.json` says of the log's users."""

    rhythm: Rhythm
    repeats: bool  # Whether they often choose an item again.

    def record(self) -> dict[str, object]:
        return {"rhythm": dataclasses.asdict(self.rhythm), "repeats": self.repeats}

    @classmethod
    def of(cls, workdir: Workdir) -> "Shoppers":
        return cls(Rhythm(**workdir.serving["rhythm"]), workdir.serving["repeats"])


def load(config: JointConfig, workdir: Workdir, evaluated: bool = False) -> JointRetriever:
    """Open the model that is served, or the one that was `evaluated`."""
    catalogue, weights = stored.load(workdir, SIGNALS, evaluated)
    encoder = towers.load_encoder(config.towers, workdir, weights["towers"])
    return JointRetriever(encoder, catalogue, Settings(config.evaluation.exclude_self, HISTORY))


def predictor(config: JointConfig, workdir: Workdir) -> CataloguePredictor:
    identity, retriever = watching.identity(workdir), load(config, workdir)
    can = Capabilities(retriever.tasks, LoggedUsers(workdir), HISTORY, *Shoppers.of(workdir))
    return CataloguePredictor(workdir, identity, config.data, retriever, can)
