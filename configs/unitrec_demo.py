"""UniTRec with bart-base on a small, model-written shop. About five minutes on two cores.

python launch.py --config=configs/unitrec_demo.py
"""

from rankcore.config import with_variant
from unitrec_jax.config import VARIANTS, UnitrecConfig, recommended


def get_config(variant: str = "") -> UnitrecConfig:
    config = recommended()
    config.data.path = "builtin:demo"
    config.data.candidates = 10
    config.data.max_turns = 3
    config.negatives = 2
    config.train.batch_size = 8
    config.train.max_steps = 36
    config.evaluation.max_queries = 60
    config.evaluation.max_validation_queries = 15
    return with_variant(config, variant, VARIANTS)
