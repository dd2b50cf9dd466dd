"""Searches as shoppers type them."""

import random

import numpy as np
import pyarrow as pa
import pytest
from rapidfuzz.distance import OSA

from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.schema import Items
from rankcore.data.tasks import Task
from rankcore.retrieval import blend
from rankcore.retrieval.base import Change
from rankcore.retrieval.bm25 import Bm25
from rankcore.retrieval.bm25.spelling import Vocabulary
from rankcore.retrieval.requests import Request

SHOP = {
    "30001": "Red lunch bag",
    "30002": "Blue lunch box",
    "30003": "Lunch bag with 30417 stars",
    "30417": "Cake stand",
    "851a": "Small umbrella",
    "851A": "Large umbrella",
    "B2": "Toolbox",
    "7": "Shower head",
    "8": "Mower blade",
    "POST": "Postage",
    "tea": "Green tea",
    "fence": "Oak post, size 7 or 2",
    "pot": "Teapot",
    "spare": "Spare battery that fits the drill (XR-18B2)",
    "bit": "Drill XR-18B2",
    "KT-INS114-OAK": "Drawer insert",
    "KT-INS114-ASH": "Drawer divider",
    "KT-HAN300": "Wi-Fi range extender",
    "gift": "Pendant for a wife",
    "usb-a": "USB-A cable",
    "cable-c": "USB-C cable, braided",
    "can": "Watering can",
    "candle": "Candle, pack of 72",
}
IDS = list(SHOP)


@pytest.fixture(scope="module")
def index():
    return Bm25.build(list(SHOP.values()), Keywords(), IDS)


def found(index, text, task=Task.SEARCH, **more):
    (proposal,) = index.propose([Request(task, text, **more)], 10)
    return [IDS[row] for row in proposal.rows]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("lunch bo", "30002"),
        ("small umb", "851a"),
        ("large umbrela", "851A"),
        ("lrage umberla", "851A"),
        ("cakestand", "30417"),
        ("tool box", "B2"),
        ("teap", "pot"),
        ("30417", "30417"),
        ("wifi", "KT-HAN300"),
        ("usbc", "cable-c"),
        ("cand", "candle"),
        ("pack of 7", "candle"),
    ],
)
def test_searches_are_forgiven(index, text, first):
    assert found(index, text)[0] == first


def test_only_an_unfinished_last_word_is_a_prefix(index):
    assert found(index, "umb") == ["851a", "851A"]
    assert found(index, "umb ") == found(index, "umb", Task.SIMILAR) == []
    assert found(index, "umb cake") == ["30417"]


def test_a_whole_word_comes_before_what_it_begins(index):
    assert found(index, "Tea.") == ["tea", "pot"]


def test_a_word_that_the_catalogue_has_is_not_respelt(index):
    assert found(index, "mower") == ["8"]
    assert found(index, "30418") == []


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (" 30417 ", ["30417", "30003"]),
        ("３０４１７", ["30417", "30003"]),
        ("851a", ["851a", "851A"]),
        ("851A", ["851A", "851a"]),
        ("b2", ["B2"]),
        ("xr18b2", ["bit", "spare"]),
        ("XR-18B2", ["bit", "spare"]),
        ("8", ["8"]),
        ("tea", ["tea"]),
        ("7", []),
        ("POST", []),
        ("size 8", []),
        ("3041", ["30417", "30003"]),
        ("", []),
        ("KT-INS114", ["KT-INS114-ASH", "KT-INS114-OAK"]),
        ("ins114 o", ["KT-INS114-OAK"]),
        ("kthan300", ["KT-HAN300"]),
        ("kt-ha", ["KT-HAN300"]),
        ("xr18", []),  # Texts have these words.
        ("xr-18b", []),
        ("xr-180", []),
    ],
)
def test_ids_and_codes_name_items(index, text, named):
    assert [IDS[row] for row in index.named(text)] == named
    assert found(index, text)[: len(named)] == named


def test_a_named_item_is_still_subject_to_the_request(index):
    assert found(index, "30417", barred=np.array([IDS.index("30417")])) == ["30003"]


def test_an_edited_item_is_found_once_by_part_of_its_id(index):
    texts = [text.replace("insert", "tray") for text in SHOP.values()]
    row, items = IDS.index("KT-INS114-OAK"), Items(*map(tables.strings, (IDS, texts)), pa.table({}))
    edited = index.update(Change(np.array([row]), np.zeros((1, 0)), items))
    assert edited.named("ins114").tolist() == [row + 1, row]
    assert edited.titled("Drawer, tray", items.texts) == [row]
    assert not edited.titled("drawer insert", items.texts)


def test_a_whole_title_comes_after_ids_and_keeps_its_twins_in_order():
    texts = ["Red mug", "Mug, red", "RED MUG", "Red mugs", "Red mug rack", "Bowl"]
    titled = Bm25.build(texts, Keywords()).titled("red mug", tables.strings(texts))
    scores = {"sales": np.arange(6, dtype=np.float32)}
    pinned = blend.Pinned(blend.alone("sales"), (1,), tuple(titled))
    ranking = blend.Candidates(Request(Task.SEARCH, ""), np.arange(6), scores).rank(pinned, 6)
    assert ranking.rows.tolist() == [1, 2, 0, 5, 4, 3]


def test_the_last_word_is_completed_to_fit_the_others():
    common = [f"Blue s{letter}x" for letter in "abcdefghijklmnopqrstuvwxyz"] * 2
    reading = Bm25.build(["Red sieve", *common], Keywords()).reading("red s")
    assert (reading.text, reading.corrected, reading.rows.tolist()) == ("red sieve", None, [0])


def test_a_stray_fragment_does_not_hide_the_word_that_it_begins():
    index = Bm25.build(["Cut off cand", *["Candle"] * 10, "Watering can"], Keywords())
    assert index.reading("cand").text == "candle"
    assert index.reading("cand", is_word=lambda _: True).text == "cand"
    assert index.reading("cand").rows.tolist() == list(range(11))


@pytest.mark.parametrize(
    ("text", "corrected", "items"),
    [
        ("lunch bag", None, ["30001", "30003"]),
        ("lunch b", None, ["30001", "30002", "30003"]),
        ("umbrela sm", "umbrella sm", ["851a"]),
        ("can", None, ["can", "candle"]),
        ("can ", None, ["can"]),
        ("tool box", None, ["B2"]),
        ("wifi", "wi fi", ["KT-HAN300"]),
        ("red umbrella", None, []),
        ("drain", None, []),
        ("bower", None, []),  # Alone, a word with another first letter is another word.
        ("cape", None, []),  # A word of the language is respelt only if others bear it out.
        ("cape stand", "cake stand", ["30417"]),
    ],
)
def test_a_reading_has_the_items_with_every_word(index, text, corrected, items):
    reading = index.reading(text, is_word=lambda word: word == "cape")
    assert (reading.corrected, [IDS[row] for row in reading.rows]) == (corrected, items)


def test_a_size_that_many_items_have_names_none():
    texts = [f"12-volt drill {number}" for number in range(11)]
    assert not len(Bm25.build(texts, Keywords()).named("12-volt"))


@pytest.mark.parametrize(
    ("text", "corrected"),
    [
        ("Large  umbrela", "Large  umbrella"),
        ("sower head", "shower head"),
        ("sower blade", "mower blade"),
        ("blue lunch bo", "blue lunch box"),
        ("cakestand", "cake stand"),
        ("green bake", "green bake"),  # No item has both green and cake.
        ("xr18b3", "xr18b3"),
        ("wifi", "wi fi"),
        ("USB-cabel", "usb-cable"),
        ("bower", "mower"),
        ("umbrela " * 40, "umbrela " * 40),
    ],
)
def test_corrections_fit_the_other_words(index, text, corrected):
    assert index.corrected(text) == corrected


@pytest.mark.parametrize("text", ["", " ", "?", "\0", "\ud83d", "a" * 10_000, "umbrela " * 1000])
def test_odd_searches_find_nothing(index, text):
    assert found(index, text) == []
    assert index.corrected(text) == text


def test_forgiveness_can_be_turned_off():
    index = Bm25.build(list(SHOP.values()), Keywords(forgiving=False), IDS)
    assert found(index, "umbrela") == found(index, "30002") == list(index.named("30002")) == []
    assert index.corrected("umbrela") == "umbrela"


def test_near_words_are_those_that_a_full_scan_finds():
    rng = random.Random(0)
    known = sorted({"".join(rng.choices("abé", k=rng.randint(1, 11))) for _ in range(1500)})
    vocabulary = Vocabulary.of(tables.strings(known), np.ones(len(known)))
    for word in rng.sample(known, 60):
        distances = {each: OSA.distance(word, each) for each in known}
        for edits in (1, 2):
            assert vocabulary.near(word, edits) == {
                w: d for w, d in distances.items() if d <= edits
            }
