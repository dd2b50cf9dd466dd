"""Tokens, and their packing into rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rankcore.nn import encoders
from rankcore.text import backbone, packing


def test_special_tokens_in_text_stay_text(bert_folder):
    tokenizer = backbone.fetch(str(bert_folder), encoders.FAMILIES).tokenizer
    assert tokenizer.end not in tokenizer(["a [SEP] b"], 16)[0]


@given(st.lists(st.integers(1, 64), max_size=60))
def test_packing_places_each_text_once_within_bounds(lengths):
    rows = packing.assign(lengths, 64)
    assert sorted(text for row in rows for text in row) == list(range(len(lengths)))
    assert all(sum(lengths[text] for text in row) <= 64 and len(row) <= 8 for row in rows)


def test_varied_batches_take_a_handful_of_shapes():
    sizes = np.random.default_rng(0).normal([40, 90], [3, 5], (2000, 2)).astype(int)
    ladder = packing.Ladder.fit(sizes[:32])
    shapes = np.array([ladder.cover(size) for size in sizes])
    assert (shapes >= sizes).all() and len(np.unique(shapes, axis=0)) <= 4


def test_a_text_longer_than_foreseen_gets_wider_rows():
    short, long = (packing.Text(np.ones(length), key=length) for length in (5, 70))
    ((rows, places),) = packing.Packer.fit([[[short]]], 5, None)([[short, long]])
    assert rows.tokens.shape[1] == 128 and rows.tokens.sum() == 75 and len(set(places)) == 2
