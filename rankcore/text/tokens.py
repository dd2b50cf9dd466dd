"""Turns texts into token ids without special tokens, which models add when they pack them."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from rankcore.data import sequences, tables
from rankcore.data.ragged import Ragged
from rankcore.errors import UserError
from rankcore.runtime import progress

BLOCK = 16384
MIN_REPEATS = 3  # Of the mean word. One takes over twice as long alone as within a text.
WORDS_AT_A_TIME = 64  # The library's threads share out such groups.
CHARACTERS_PER_TOKEN = 64  # More than real text has, so cutting there loses no kept token.
PROBES = ("Red shoes", "10% off", "(café)", "雨傘 ☂", "")

Prompt = Callable[[np.ndarray], np.ndarray]  # A text's tokens to those of the prompted text.


@dataclasses.dataclass(frozen=True)
class Conventions:
    """How a model's inputs are made. The defaults are those of workdirs that store none."""

    separators: int = 1  # End tokens between the two texts of a pair.
    second_type: int = 1  # The token type of a pair's second text.
    lowercases: bool = False
    reads_special_tokens: bool = False  # Otherwise "[SEP]" or "</s>" in a user's text is text.
    request_prompt: str = ""
    item_prompt: str = ""


def _reads_words_alone(backend: tokenizers.Tokenizer) -> bool:
    """Return whether a word has the same tokens wherever it stands, as with BERT's tokenizer."""
    added = "".join(token.content for token in backend.get_added_tokens_decoder().values())
    return (
        isinstance(backend.normalizer, normalizers.BertNormalizer)
        and isinstance(backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
        and not any(map(str.isspace, added))
    )


def _by_text(backend: tokenizers.Tokenizer, texts: list[str]) -> Ragged:
    encoded = backend.encode_batch_fast(texts, add_special_tokens=False)
    return Ragged.of([encoding.ids for encoding in encoded])


def _by_word(backend: tokenizers.Tokenizer, texts: list[str]) -> Ragged:
    """Do as `_by_text`, but tokenize each distinct word once, if they repeat enough."""
    split = pc.split_pattern(tables.strings(texts), " ")
    words = split.flatten().dictionary_encode()
    if len(words) <= MIN_REPEATS * len(words.dictionary):
        return _by_text(backend, texts)
    distinct = words.dictionary.to_pylist()
    starts = range(0, len(distinct), WORDS_AT_A_TIME)
    groups = [distinct[start : start + WORDS_AT_A_TIME] for start in starts]
    encoded = backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
    ids, places = Ragged.of([e.ids for e in encoded]), Ragged.of([e.word_ids for e in encoded])
    owners = places.values + np.repeat(starts, places.lengths)
    tokens = sequences.take(
        Ragged.grouped(owners, ids.values, len(distinct)), np.array(words.indices)
    )
    return Ragged(tokens.values, tokens.offsets[split.offsets])


class Tokenizer:
    """A backbone's tokenizer, which needs no transformers to run."""

    def __init__(
        self, definition: str, conventions: Conventions | None = None, rows: int | None = None
    ) -> None:
        """Read the JSON `definition`. `rows` is the size of the model's embedding table."""
        self.conventions, self._rows = conventions or Conventions(), rows
        self._backend = backend = tokenizers.Tokenizer.from_str(definition)
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = not self.conventions.reads_special_tokens
        self._encode = _by_word if _reads_words_alone(backend) else _by_text
        if self.conventions.lowercases:
            own = [] if backend.normalizer is None else [backend.normalizer]
            backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        self.start, self.end = backend.encode("").ids

    def _ids(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def _check(self, largest: int) -> None:
        if self._rows and largest >= self._rows:
            raise UserError(
                f"The backbone's tokenizer has {self._backend.get_vocab_size():,} tokens, but its "
                f"embedding table only {self._rows:,} rows, and none for "
                f"{self._backend.id_to_token(largest)!r}. Call `resize_token_embeddings` on the "
                "model and save it again."
            )

    def check_vocabulary(self) -> None:
        """Refuses a token that some text would give and the model does not have."""
        added = self._backend.get_added_tokens_decoder()
        reads = self.conventions.reads_special_tokens
        reachable = [number for number, token in added.items() if reads or not token.special]
        learnt = self._backend.get_vocab_size(with_added_tokens=False)
        self._check(max(learnt - 1, self.start, self.end, *reachable))

    def __call__(self, texts: Sequence[str] | pa.Array, limit: int) -> Ragged:
        """Return the first `limit` tokens of each text."""
        characters = limit * CHARACTERS_PER_TOKEN
        if len(texts) == 1 and not isinstance(texts, pa.Array):  # A query wakes no threads.
            ids = self._ids(texts[0][:characters])[:limit]
            self._check(max(ids, default=0))
            return Ragged(np.array(ids, np.int32), np.array([0, len(ids)]))
        parts = [Ragged.of([])]
        for block in progress.blocks(len(texts), BLOCK, "Cutting texts into tokens"):
            batch = texts[block].to_pylist() if isinstance(texts, pa.Array) else texts[block]
            whole = self._encode(self._backend, [text[:characters] for text in batch])
            kept = np.minimum(whole.lengths, limit)
            parts.append(sequences.slices(whole.values, whole.offsets[:-1], kept))
            self._check(int(parts[-1].values.max(initial=0)))
        return Ragged.joined(parts)

    def prompt(self, prompt: str) -> Prompt:
        """Return a function that puts `prompt` before a text's tokens.

        Texts are tokenized once, though an item may be a request too, with another prompt.
        """
        if not prompt:
            return lambda tokens: tokens
        head = np.array(self._ids(prompt), np.int32)

        def prepend(tokens: np.ndarray) -> np.ndarray:
            return np.concatenate([head, tokens])

        def respell(tokens: np.ndarray) -> np.ndarray:
            """Tokenize anew, since a prompt's last space joins a byte-level first word."""
            text = self._backend.decode(tokens.tolist(), skip_special_tokens=False)
            return np.array(self._ids(prompt + text), np.int32)

        probes = [
            (np.array(self._ids(text), np.int32), self._ids(prompt + text)) for text in PROBES
        ]
        for way in (prepend, respell):
            if all(way(tokens).tolist() == expected for tokens, expected in probes):
                return way
        raise UserError(
            f"The backbone has the unsupported prompt {prompt!r}: its tokenizer merges it with the "
            "text. End the prompt with a space."
        )

    def starting_with(self, prefix: str) -> np.ndarray:
        """Return the ids of the tokens that begin with `prefix`."""
        return np.array(
            [i for token, i in self._backend.get_vocab().items() if token.startswith(prefix)]
        )
