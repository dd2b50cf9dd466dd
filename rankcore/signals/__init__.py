"""Ways to propose and score items, by the name that blends and stored catalogues give them."""

from rankcore.signals.base import Signal
from rankcore.signals.bm25 import Bm25
from rankcore.signals.cooccurrence import Ease, Follows, Together
from rankcore.signals.dense import Dense
from rankcore.signals.popularity import Popularity, Recent
from rankcore.signals.repeats import Repeats
from rankcore.signals.votes import Chosen, Namesakes, Neighbours

SIGNALS: dict[str, type[Signal]] = {
    Dense.name: Dense,
    Bm25.name: Bm25,
    Popularity.name: Popularity,
    Recent.name: Recent,
    Together.name: Together,
    Follows.name: Follows,
    Ease.name: Ease,
    Repeats.name: Repeats,
    Chosen.name: Chosen,
    Neighbours.name: Neighbours,
    Namesakes.name: Namesakes,
}
