"""RoBERTa-Sim: the joined history is one text."""

from collections.abc import Sequence

import numpy as np

from rankcore.text import packing
from unitrec_jax.model.baselines.bi_encoder import BiEncoder
from unitrec_jax.model.framing import in_reading_order


class Sim(BiEncoder):
    max_turns = 1
    freezes = False

    @property
    def longest(self) -> int:
        return max(self.config.model.history_tokens, super().longest)

    def user_encoder(self) -> None:
        return None

    def user_texts(self, history: Sequence[np.ndarray]) -> list[packing.Text]:
        return [self.text(in_reading_order(history, self.config), self.config.model.history_tokens)]
