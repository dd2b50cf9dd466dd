"""Opens a finished shop."""

from rankcore.data.tasks import Task
from rankcore.retrieval.requests import HISTORY
from rankcore.retrieval.retriever import Settings
from rankcore.run import watching
from rankcore.run.workdir import Workdir
from rankcore.serving import stored
from rankcore.serving.lines import Capabilities
from rankcore.serving.predictor import CataloguePredictor
from rankcore.serving.users import LoggedUsers
from rankjax.shop import request_vectors
from rankjax.shop.adapters import text
from rankjax.shop.config import ShopConfig
from rankjax.shop.live import counts
from rankjax.shop.ranking.policy import Policy
from rankjax.shop.ranking.retriever import ShopRetriever
from rankjax.shop.signals import table


def settings(config: ShopConfig) -> Settings:
    return Settings(config.evaluation.exclude_self, HISTORY)


def load_retriever(config: ShopConfig, workdir: Workdir, evaluated: bool = False) -> ShopRetriever:
    """Open the model that is served, or the one that was `evaluated`."""
    catalogue = stored.load(workdir, table.KINDS, evaluated).catalogue
    encoder, curves = text.load_encoder(config, workdir), Policy.load(workdir).curves
    encoder = request_vectors.remembering(encoder, workdir) if evaluated else encoder
    return ShopRetriever(encoder, catalogue, settings(config), curves)


def load(config: ShopConfig, workdir: Workdir) -> CataloguePredictor:
    identity, retriever = watching.identity(workdir), load_retriever(config, workdir)
    policy = Policy.load(workdir)
    can = Capabilities(tuple(Task), LoggedUsers(workdir), HISTORY, policy.rhythm, policy.repeats)
    counter = counts.Counter(workdir, retriever.catalogue.signals)
    retriever = retriever.on(retriever.catalogue)
    return CataloguePredictor(workdir, identity, config.data, retriever, can, counter=counter)
