"""The paper's baselines, by `model.architecture`. Each is a `Model` over BERT or RoBERTa."""

from unitrec_jax.model.baselines.base import Baseline
from unitrec_jax.model.baselines.bert4rec import Bert4Rec
from unitrec_jax.model.baselines.embedding import Embedding
from unitrec_jax.model.baselines.gru4rec import Gru4Rec
from unitrec_jax.model.baselines.sasrec import SasRec
from unitrec_jax.model.baselines.sim import Sim
from unitrec_jax.model.baselines.unbert import Unbert

BASELINES: dict[str, type[Baseline]] = {
    "gru4rec": Gru4Rec,
    "sasrec": SasRec,
    "bert4rec": Bert4Rec,
    "sim": Sim,
    "unbert": Unbert,
    "embedding": Embedding,
}
