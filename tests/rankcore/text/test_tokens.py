"""Texts that are tokenized together get the tokens that each would get alone."""

import pyarrow as pa
import pytest
import tokenizers
from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, processors

from rankcore.text import tokens

PIECES = ["[UNK]", "[CLS]", "[SEP]", "a", "b", "e", "##a", "##b", "##e", "ab", "-", "雨", "σ", "ς"]
SPELLINGS = [*"abBé-雨Σ \t\n\0\u0301\u00a0\u200b?", "  ", "[SEP]", "a b", "b" * 101]
texts = st.lists(st.lists(st.sampled_from(SPELLINGS), max_size=12).map("".join), max_size=9)


def tokenizer(added=(), splitter=None, **conventions):
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = splitter or pre_tokenizers.BertPreTokenizer()
    backend.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    backend.add_special_tokens(PIECES[:3])
    backend.add_tokens(list(added))
    return tokens.Tokenizer(backend.to_str(), tokens.Conventions(**conventions))


@pytest.mark.parametrize(
    "tokenize",
    [
        tokenizer(),
        tokenizer(lowercases=True, reads_special_tokens=True),
        tokenizer(added=["bb"]),
        tokenizer(added=["a b"]),
        tokenizer(added=["a\u00a0b"]),
        tokenizer(splitter=pre_tokenizers.Metaspace()),
    ],
)
@given(texts, st.sampled_from([2, 50]))
@example(["", ""], 2)
@example(["a b", "b a"], 50)
@example([f"a{n:b} b".replace("0", "a").replace("1", "b") for n in range(200)], 50)
def test_a_batch_has_the_tokens_of_its_texts(tokenize, texts, limit):
    alone = [tokenize([text], limit)[0].tolist() for text in texts]
    for repeats in (1, tokens.MIN_REPEATS + 1):
        for batch in (texts * repeats, pa.array(texts * repeats, pa.string())):
            assert [row.tolist() for row in tokenize(batch, limit)] == alone * repeats
