"""Text to token ids, once, without special tokens. Models frame the ids when they pack them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import tokenizers

from rankcore.data.ragged import Ragged
from rankcore.runtime import progress

BLOCK = 16384
CHARACTERS_PER_TOKEN = 64  # More than real text has, so cutting there loses no kept token.


class Tokenizer:
    def __init__(self, definition: str) -> None:
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        # "[SEP]" or "</s>" in a user's text is text.
        self._backend.encode_special_tokens = True
        self.start, self.end = self._backend.encode("").ids

    def __call__(self, texts: Sequence[str] | pa.Array, limit: int) -> Ragged:
        """The first `limit` tokens of each text."""
        if len(texts) == 1 and not isinstance(texts, pa.Array):  # A query wakes no threads.
            cut_text = texts[0][: limit * CHARACTERS_PER_TOKEN]
            ids = self._backend.encode(cut_text, add_special_tokens=False).ids[:limit]
            return Ragged(np.array(ids, np.int32), np.array([0, len(ids)]))
        parts = [Ragged.of([])]
        for block in progress.blocks(len(texts), BLOCK, "Tokenizing"):
            batch = texts[block].to_pylist() if isinstance(texts, pa.Array) else texts[block]
            cut = [text[: limit * CHARACTERS_PER_TOKEN] for text in batch]
            encoded = self._backend.encode_batch_fast(cut, add_special_tokens=False)
            parts.append(Ragged.of([encoding.ids[:limit] for encoding in encoded]))
        return Ragged.joined(parts)

    def starting_with(self, prefix: str) -> np.ndarray:
        """The ids of the tokens that begin so."""
        return np.array(
            [i for token, i in self._backend.get_vocab().items() if token.startswith(prefix)]
        )
