"""UIA with MiniLM on a small, model-written shop. About three minutes on two cores.

python launch.py --config=configs/uia_demo.py
"""

from rankcore.config import with_variant
from uia_jax.config import VARIANTS, UiaConfig, recommended


def get_config(variant: str = "") -> UiaConfig:
    config = recommended()
    config.data.path = "builtin:demo"
    config.train.batch_size = 32
    config.train.learning_rate = 2e-4
    config.train.max_steps = 90
    config.train.validate_every = 30
    return with_variant(config, variant, VARIANTS)
