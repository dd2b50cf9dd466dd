"""The gradient that a CPU takes a slice of rows at a time."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

from benchmarks import meters
from rankcore.nn import encoders
from rankcore.runtime import devices
from rankcore.text import backbone, packing
from rankcore.train import slices, text_losses
from rankjax import models
from rankjax.cli import demo
from tests import helpers
from uia_jax.config import UiaModel
from uia_jax.model.towers import Batch, Towers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def parts(bert_folder):
    model = models.uia({"model.backbone": bert_folder, "model.max_tokens": 128})
    texts = list(demo.texts().values())
    towers = Towers.of(UiaModel(), backbone.fetch(str(bert_folder), encoders.FAMILIES))

    def batch(words):
        padded = [" ".join([text] * words) for text in texts]
        padded[0] = " ".join(texts)  # Its slice is wider than the others.
        return model.pack([("search", *padded[n : n + 3]) for n in range(0, 48, 3)])

    return towers.text_loss(), devices.replicate(model.params), batch


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "TOKENS", 256)
    monkeypatch.setattr(text_losses, "MIN_TOKENS", 512)
    monkeypatch.setattr(devices, "cores", lambda: 3)


def flat(grads):
    return dict(enumerate(jax.tree.leaves(grads)))


@pytest.mark.parametrize(("chunk_rows", "remat"), [(None, False), (1, True)])
def test_it_is_the_whole_batch_gradient_with_dropout_and_repeated_texts(parts, chunk_rows, remat):
    loss, params, batch_of = parts
    requests, items = (batch := batch_of(2)).texts
    batch = batch._replace(texts=(requests, items._replace(places=np.sort(items.places) // 2 * 2)))
    expected, whole = jax.jit(jax.value_and_grad(loss))(params, batch)
    loss = dataclasses.replace(loss, model=loss.model.clone(remat=remat), chunk_rows=chunk_rows)
    gradient = text_losses.SlicedGradient(loss)
    found, sliced = gradient(params, batch)
    jax.tree.map(np.testing.assert_array_equal, gradient(params, batch)[1], sliced)
    assert float(found) == pytest.approx(float(expected), abs=1e-5)
    helpers.assert_close_to_largest(flat(sliced), flat(whole), 1e-5)


def test_in_bfloat16_it_is_near_the_exact_gradient(parts):
    loss, params, batch_of = parts
    exact, rounded = (
        text_losses.SlicedGradient(loss, each)(params, batch_of(2))[1] for each in (False, True)
    )
    assert 1e-4 < optax.tree.norm(optax.tree.sub(rounded, exact)) / optax.tree.norm(exact) < 5e-2


def test_a_batch_of_another_size_compiles_nothing(parts, monkeypatch):
    monkeypatch.setattr(slices, "SHARES", (1,))
    loss, params, batch_of = parts
    gradient, (small, large) = text_losses.SlicedGradient(loss), map(batch_of, (1, 3))
    assert small.texts[1].rows.tokens.shape != large.texts[1].rows.tokens.shape
    gradient(params, small)
    with meters.compilations() as compiled:
        gradient(params, large)
    assert not compiled


def cut(texts, cores, chunk_rows=None):
    return slices.cut(
        {"item": packing.Packer.fit([[texts]], 256, None)([texts])[0]}, chunk_rows, cores
    )


def test_only_long_texts_get_wide_rows_and_every_text_keeps_its_place():
    lengths = [200, 70, 65, *[20] * 40]
    texts = [packing.Text(np.arange(n) + key, key % 2, key) for key, n in enumerate(lengths)]
    asked = [*texts[::-1], texts[1]]
    (lane,), places = cut(asked, cores=1)
    narrow = [(4, 64), (4, 64), (2, 64), (1, 64)]
    assert [part.rows.tokens.shape for part in lane] == [(1, 256), (2, 128), *narrow]
    slots = [(p.rows, *at) for p in lane for at in np.ndindex(p.rows.starts.shape)]
    for text, (rows, row, slot) in zip(asked, (slots[place] for place in places), strict=True):
        own = rows.segments[row] == slot
        assert rows.tokens[row, own].tolist() == text.tokens.tolist()
        assert {*rows.types[row, own]} == {text.types} and {*rows.keys[row, own]} == {text.key}


def test_lanes_get_even_shares_of_the_rows_and_of_the_room_for_activations():
    texts = [packing.Text(np.arange(64), key=key) for key in range(21)]
    lanes, _ = cut(texts, cores=3, chunk_rows=3)
    assert [[len(part.rows.tokens) for part in lane] for lane in lanes] == [[4, 2, 1]] * 3
    assert [[part.kept for part in lane] for lane in lanes] == [[True, False, False]] * 3
    assert len(cut(texts, cores=8, chunk_rows=1)[0]) == 2


def test_a_piece_is_shortened_for_timing():
    texts = [packing.Text(np.arange(64), key=key) for key in range(200)]
    piece = Batch(packing.Packer.fit([[texts]], 64, None)([texts]), None)
    part, share = text_losses.shortened(piece, 0.25)
    ((rows, places),) = part.texts
    assert share == 0.25 and len(rows.tokens) == 50
    assert len(places) == 200 and places.max() < rows.starts.size
