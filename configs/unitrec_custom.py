"""UniTRec on your own `items` and `events`, which need a user_id and a timestamp.

python launch.py --config=configs/unitrec_custom.py --config.data.path=FOLDER

The variant `next_item` is the fast model that ranks the whole catalogue.
"""

from rankcore.config import with_variant
from unitrec_jax.config import VARIANTS, Evaluation, UnitrecConfig, recommended


def get_config(variant: str = "") -> UnitrecConfig:
    config = recommended()
    if variant == "next_item":
        config.evaluation = Evaluation(max_validation_queries=5000, candidates="all")
    return with_variant(config, variant, VARIANTS)
