"""Keeps the states of recent turns after the encoder's local layers.

Those layers attend within a turn, but each token has the embedding of its position in the whole
history. So a turn's states follow from its tokens and from where it starts, and from nothing else.
An entry names no user, and is found only by a request that holds the same turn.
"""

import collections
import hashlib
import threading
from collections.abc import Callable, Sequence

import numpy as np

from rankcore.text.packing import Text
from unitrec_jax.model.framing import History

MAX_BYTES = 2**27  # About 44,000 tokens of bart-base.

Encode = Callable[[Sequence[Text]], Sequence[np.ndarray]]


def _turns(history: History) -> dict[bytes, Text]:
    """Return a history's turns by their keys. A token's type is its position in the history."""
    columns = np.stack([history.tokens, np.arange(len(history.tokens))])
    turns = np.split(columns, np.flatnonzero(np.diff(history.turns)) + 1, axis=1)
    return {hashlib.sha256(turn.tobytes()).digest(): Text(*turn) for turn in turns}


class TurnCache:
    """The most recently used turns' states, for one set of weights. Threads may share it."""

    def __init__(self) -> None:
        self._states: collections.OrderedDict[bytes, np.ndarray] = collections.OrderedDict()
        self._lock, self.nbytes = threading.Lock(), 0

    def _keep(self, key: bytes, states: np.ndarray) -> None:
        if key not in self._states:
            self._states[key] = states.copy()  # A view would keep its whole batch alive.
            self.nbytes += states.nbytes
        self._states.move_to_end(key)
        while self.nbytes > MAX_BYTES:
            self.nbytes -= self._states.popitem(last=False)[1].nbytes

    def states(self, history: History, encode: Encode) -> np.ndarray:
        """Return the states of a history's tokens, and `encode` only the turns that are new."""
        turns = _turns(history)
        with self._lock:
            found = {key: self._states[key] for key in turns if key in self._states}
        new = [key for key in turns if key not in found]
        found.update(zip(new, encode([turns[key] for key in new]), strict=True))
        with self._lock:
            for key, states in found.items():
                self._keep(key, states)
        return np.concatenate([found[key] for key in turns])
