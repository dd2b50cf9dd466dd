"""UIA and UniTRec in JAX. The names in `__all__` and in `rankjax.models` are the public API."""

from typing import TYPE_CHECKING, Any

from rankcore.errors import RunError, UserError

if TYPE_CHECKING:
    from rankjax.api import ShopRanker, UiaRanker, UnitrecRanker, load, train

__all__ = ["RunError", "ShopRanker", "UiaRanker", "UnitrecRanker", "UserError", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import JAX on first use, so that `rankjax --help` need not."""
    if name not in __all__:
        raise AttributeError(f"module 'rankjax' has no attribute {name!r}")
    from rankjax import api

    return getattr(api, name)
