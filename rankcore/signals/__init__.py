"""Ways to propose and score items, by the name that blends and stored catalogues give them."""

from rankcore.signals.base import Signal
from rankcore.signals.bm25 import Bm25
from rankcore.signals.dense import Dense
from rankcore.signals.popularity import Popularity

SIGNALS: dict[str, type[Signal]] = {
    Dense.name: Dense,
    Bm25.name: Bm25,
    Popularity.name: Popularity,
}
