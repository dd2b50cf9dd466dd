"""Search, similar items, shelves and recommendations from a shop's log, raw or in tables.

python launch.py --config=configs/shop.py --config.data.path=orders.csv
"""

from rankcore.config import Variant, with_variant
from rankjax.shop.config import ShopConfig, recommended

VARIANTS = {"demo": Variant("The demo shop", {"data.path": "builtin:demo"})}


def get_config(variant: str = "") -> ShopConfig:
    return with_variant(recommended(), variant, VARIANTS)
