"""Published results and data statistics, and the data and settings that they belong to."""

from typing import Any

from rankcore import config as configs
from unitrec_jax.config import VARIANTS, UnitrecConfig
from unitrec_jax.data.corpus import Corpus

SOURCE = (
    "Published figures: Mao et al. (ACL 2023), with 2, 5 and 6 epochs on NewsRec, QuoteRec and "
    "EngageRec. The paper's baseline settings are not known, and its EngageRec pool of 7,163 "
    "candidates is far larger than the test pool that the authors' code builds."
)
NEWS_TEST_IMPRESSIONS, NEWS_LEAST_TRAINING = 73_152, 150_000  # Of MIND-small's 156,965.
QUOTE_CONVERSATIONS = 44_539
ENGAGE_TEST_POOL = range(299, 342)  # The bounds that are known of the authors' test pool.
# A run may differ in these and still be the published experiment.
FREE_KEYS = ("seed", "train.validate_every", "next_item.", "refit")
# All other settings are `UnitrecConfig`'s defaults.
_KEYS = (
    "model.candidate_tokens",
    "negatives",
    "train.batch_size",
    "train.learning_rate",
    "train.epochs",
)
_SETTINGS = {
    "NewsRec": (64, 4, 128, 4e-5, 2),
    "QuoteRec": (72, 19, 32, 2e-5, 5),
    "EngageRec": (576, 14, 8, 1e-5, 6),
}
# The mean turns and tokens of a history, candidates of an impression, and tokens of a candidate.
STATISTICS = {
    "NewsRec": (26.09, 414, 37.23, 16),
    "QuoteRec": (4.24, 280, 1111, 19),
    "EngageRec": (3.29, 287, 7163, 102),
}
# In percent: MRR, nDCG@5, nDCG@10, HR@5 and HR@10.
_TABLES = {
    "NewsRec": {
        "GRU4Rec": (32.91, 36.20, 42.53, 50.33, 68.35),
        "SASRec": (32.60, 36.03, 42.37, 50.63, 68.64),
        "BERT4Rec": (32.87, 36.18, 42.40, 50.21, 67.97),
        "RoBERTa-Sim": (32.96, 36.47, 42.81, 51.06, 69.08),
        "UNBERT": (33.09, 36.53, 42.84, 50.87, 68.82),
        "UniTRec": (33.76, 37.63, 43.74, 52.61, 69.89),
        "No BART initialisation": (30.31, 33.32, 39.69, 47.55, 65.78),
        "No local attention": (33.34, 37.22, 43.32, 52.28, 69.54),
        "No global attention": (33.22, 37.06, 43.17, 52.14, 69.47),
        "Discriminative score only": (33.07, 36.76, 43.03, 51.68, 69.46),
        "Perplexity score only": (32.83, 36.39, 42.59, 51.05, 68.67),
    },
    "QuoteRec": {
        "GRU4Rec": (34.08, 34.65, 37.93, 44.45, 54.63),
        "SASRec": (33.63, 34.30, 37.49, 44.32, 54.20),
        "BERT4Rec": (33.59, 34.26, 37.27, 43.76, 53.05),
        "RoBERTa-Sim": (37.13, 37.96, 41.18, 48.14, 58.06),
        "UNBERT": (39.75, 40.74, 43.69, 50.90, 60.04),
        "UniTRec": (41.24, 42.38, 45.31, 52.87, 61.88),
        "No BART initialisation": (19.02, 17.66, 20.80, 22.45, 32.16),
        "No local attention": (40.44, 41.63, 44.56, 52.09, 61.15),
        "No global attention": (40.25, 41.47, 44.26, 52.07, 60.76),
        "Discriminative score only": (40.59, 41.81, 44.65, 52.39, 61.14),
        "Perplexity score only": (40.31, 41.43, 44.47, 52.13, 61.20),
    },
    "EngageRec": {
        "GRU4Rec": (2.12, 1.04, 1.51, 1.27, 2.65),
        "SASRec": (2.40, 1.49, 1.95, 2.16, 3.47),
        "BERT4Rec": (3.04, 1.98, 3.23, 2.81, 6.67),
        "RoBERTa-Sim": (3.74, 2.66, 3.75, 4.42, 7.70),
        "UNBERT": (2.83, 1.96, 2.67, 3.11, 5.24),
        "UniTRec": (4.06, 3.23, 4.29, 4.58, 7.68),
        "No BART initialisation": (2.24, 0.86, 1.61, 1.27, 3.62),
        "No local attention": (3.92, 3.19, 4.15, 4.38, 7.36),
        "No global attention": (3.64, 2.78, 3.59, 3.89, 6.35),
        "Discriminative score only": (3.82, 2.99, 3.60, 4.49, 6.85),
        "Perplexity score only": (3.29, 2.39, 3.03, 3.86, 5.66),
    },
}

# An experiment is one row on one data set.
FIGURES = {
    (f"{data}: {label}", label, "recommend", metric): round(percent / 100, 4)
    for data, rows in _TABLES.items()
    for label, row in rows.items()
    for metric, percent in zip(("mrr", "ndcg@5", "ndcg@10", "hr@5", "hr@10"), row, strict=True)
}


def data_set(config: UnitrecConfig, corpus: Corpus) -> str | None:
    """Return the paper's data set that the corpus is. Other data comes in its formats too."""
    splits, form = (corpus.train, corpus.valid, corpus.test), config.data.format
    if form == "mind" and len(corpus.test) == NEWS_TEST_IMPRESSIONS:
        return "NewsRec" if sum(map(len, splits[:2])) > NEWS_LEAST_TRAINING else None
    if form == "quote" and sum(map(len, splits)) == QUOTE_CONVERSATIONS:
        return "QuoteRec"
    if form == "engage" and config.data.subreddit == "technology" and len(corpus.test):
        return "EngageRec" if len(corpus.test.candidates(0)) in ENGAGE_TEST_POOL else None
    return None


def _defining(config: UnitrecConfig) -> dict[str, Any]:
    free = (*FREE_KEYS, "data.")  # `data_set` has looked at the data itself.
    return {k: v for k, v in configs.experiment(config).items() if not k.startswith(free)}


def experiment_of(config: UnitrecConfig, data: str | None) -> str | None:
    """Return the published experiment that a run on that data set repeats, if any."""
    for variant in (each for each in VARIANTS.values() if data and each.label in _TABLES[data]):
        settings = dict(zip(_KEYS, _SETTINGS[str(data)], strict=True)) | dict(variant.changes)
        if _defining(config) == _defining(configs.override(UnitrecConfig(), settings)):
            return f"{data}: {variant.label}"
    return None
