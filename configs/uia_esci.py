"""UIA on Amazon ESCI, as Zeng et al. trained it or as the reproducibility study did.

    python launch.py --config=configs/uia_esci.py               # Zeng et al.
    python launch.py --config=configs/uia_esci.py:reproduced    # Merlo, Faggioli and Ferro
    python launch.py --config=configs/uia_esci.py:no_label      # A row of their study

It needs an accelerator; --mode=plan says for how long. It downloads ESCI (1.2 GB) unless
--config.data.path names the folder of its parquet files.
"""

from rankcore.config import TrainConfig, Variant, override, with_variant
from uia_jax.config import (
    VARIANTS,
    Evaluation,
    Heads,
    Keywords,
    Negatives,
    UiaConfig,
    UiaData,
    UiaModel,
)

STUDY = "reproduced"  # The variant that --mode=study starts from.
REPRODUCED = {
    "negatives.similar": "bm25",
    "train.batch_size": 48,
    "train.epochs": 24,
    "data.split": "triple",
}


def get_config(variant: str = "") -> UiaConfig:
    config = UiaConfig(
        recipe="triples",
        phases=2,
        serve="model",
        refit="never",
        engine="jax",
        data=UiaData(
            format="esci", locale="us", split="request", max_per_query=10, max_per_anchor=5
        ),
        model=UiaModel(
            backbone="sentence-transformers/msmarco-bert-base-dot-v5",
            shared_towers=False,
            pooling="cls",
            similarity="dot",
            max_tokens=128,
            max_item_tokens=256,
        ),
        negatives=Negatives(
            search="related",
            similar="random",
            complement="bm25",
            min_list=10,
            pool=96,  # One of the authors' four GPUs.
            mask_false=False,
        ),
        evaluation=Evaluation(exclude_self=False, max_similar_requests=10_000),
        keywords=Keywords(analyser="basic", language="locale", forgiving=False, rare_words=False),
        heads=Heads(search_scale=1.0),  # Read only with `frozen`.
        train=TrainConfig(
            batch_size=384,
            learning_rate=7e-6,
            epochs=48,
            max_warmup_steps=4000,
            legacy_adam=True,
            keep="last",
            checkpoint_every=2000,
            log_every=100,
        ),
    )
    if not variant:
        return config
    variants = {STUDY: Variant("UIA", {}), **VARIANTS}
    return with_variant(override(config, REPRODUCED), variant, variants)
