"""UniTRec on your own `items` and `events`, which need a user_id and a timestamp.

python launch.py --config=configs/unitrec_custom.py --config.data.path=FOLDER
"""

from rankcore.config import with_variant
from unitrec_jax.config import VARIANTS, UnitrecConfig, recommended


def get_config(variant: str = "") -> UnitrecConfig:
    config = recommended()
    return with_variant(config, variant, VARIANTS)
