"""UIA with MiniLM on a small, model-written shop. About a minute on two cores.

python launch.py --config=configs/uia_demo.py
"""

from rankcore.config import with_variant
from uia_jax.config import VARIANTS, UiaConfig, recommended


def get_config(variant: str = "") -> UiaConfig:
    config = recommended()
    config.data.path = "builtin:demo"
    config.phases = 1
    return with_variant(config, variant, VARIANTS)
