"""UIA on your own `items` and `events`, with the recommended recipe.

python launch.py --config=configs/uia_custom.py --config.data.path=FOLDER
"""

from rankcore.config import with_variant
from uia_jax.config import VARIANTS, UiaConfig, recommended


def get_config(variant: str = "") -> UiaConfig:
    config = recommended()
    return with_variant(config, variant, VARIANTS)
