"""Reasons are true, tell of no single customer, and come from the signals that lifted a result."""

import shutil
import zipfile

import numpy as np
import pytest

import rankjax
from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.kinds import Kind
from rankcore.data.schema import Events, Items
from rankcore.data.tasks import Task
from rankcore.retrieval.blend import Candidates, Weights
from rankcore.retrieval.facts import Facts
from rankcore.retrieval.requests import NO_HISTORY, History, PastEvent, Request
from rankcore.retrieval.retriever import Retrieved
from rankcore.retrieval.tallies import Counts
from rankcore.serving import reasons
from tests import helpers

TEXTS = ["Red Mugs, for the Café", "Teapot", "USB-C kettle", "Tray", "Added since"]
MUG, POT, KETTLE, TRAY, NEW = range(5)
ITEMS = Items(tables.strings(list("abcde")), tables.strings(TEXTS))


def facts(visits=(), task=Task.COMPLEMENT, asked=(MUG,), history=NO_HISTORY, query=""):
    """A visit is its user (-1 for a guest), kind and items. All followed the search `Red  mug`."""
    lines = [(n, user, kind, i) for n, (user, kind, items) in enumerate(visits) for i in items]
    session, user, kind, item = np.array(lines, np.int32).reshape(-1, 4).T
    names = tables.strings(["Red  mug"]), tables.strings([f"u{n}" for n in range(20)])
    searched, time = np.full_like(item, Task.SEARCH), session.astype(float)
    events = Events(item, searched, 0 * item + NEW, user, time, 0 * item, *names, session, kind)
    request = Request(task, query, asked if task == Task.COMPLEMENT else (), history=history)
    origin = np.array([*range(NEW), -1])
    counts = Counts.of(events, NEW)
    return Facts(request, query, history, ITEMS, origin, Keywords(), counts, lambda row: False)


def by(users, kind, *items):
    return [(user, kind, items) for user in users]


def test_views_are_never_called_purchases():
    log = by([0, 1, -1, -1], Kind.PURCHASE, MUG, POT) + by(range(9), Kind.VIEW, MUG, POT, KETTLE)
    told = facts(log + by([0, 1, 2], Kind.UNKNOWN, MUG, TRAY))
    assert [told.together(row) for row in (POT, KETTLE, TRAY, NEW)] == [
        "bought together in 4 orders",
        "viewed together in 9 visits",
        "chosen together in 3 visits",
        None,
    ]
    assert facts(log, asked=(NEW, TRAY, POT)).together(MUG) == "bought with “Teapot” in 4 orders"


def test_separate_orders_count_as_customers_who_had_both():
    log = by(range(5), Kind.PURCHASE, MUG) + by([2, 3, 4, 4, 5, -1], Kind.PURCHASE, POT)
    assert facts(log).together(POT) == "3 customers ordered both"
    told = facts(log, Task.RECOMMEND, history=History.of([(MUG, 0)]))
    assert told.together(POT) == f"3 customers ordered both this and “{TEXTS[MUG]}”"
    assert told.together(MUG) is None


@pytest.mark.parametrize(("users", "told"), [([7] * 39 + [8], False), ([7] * 38 + [8, 9], True)])
def test_no_count_rests_on_fewer_than_three_customers(users, told):
    log = by(range(10), Kind.PURCHASE, TRAY) * 2 + by(users, Kind.PURCHASE, MUG, POT)
    shelf, search = facts(log), facts(log, Task.SEARCH, query="red MUG")
    found = [fact(POT) for fact in (shelf.together, shelf.popular, shelf.recent, search.picked)]
    true = [
        "bought together in 40 orders",
        "popular: bought 40 times",
        "bought in 15 of the last 15 orders",
        "picked 40 times after this search",
    ]
    assert found == (true if told else [None] * 4)
    assert shelf.rising(POT) == ("selling fast lately" if told else None)
    assert shelf.popular(TRAY) is shelf.rising(TRAY) is None
    assert facts(log, Task.SEARCH, query="mug").picked(POT) is None


def test_the_askers_own_events_are_named_by_their_kind():
    kinds = [(MUG, Kind.PURCHASE)] * 3 + [(MUG, Kind.VIEW), (POT, Kind.VIEW), (KETTLE, Kind.CART)]
    history = History.of([PastEvent(item, n, kind=kind) for n, (item, kind) in enumerate(kinds)])
    assert list(map(facts(history=history).own, range(4))) == [
        "you ordered it 3 times",
        "you viewed it before",
        "you put it in your basket",
        None,
    ]


@pytest.mark.parametrize(
    ("query", "row", "told"),
    [
        ("mug for the RED cafe", MUG, "matches 'red', 'mugs' and 'café'"),
        ("usb c lead", KETTLE, "matches 'usb-c'"),
        ("usb", KETTLE, "matches 'usb'"),
        ("for the tray", MUG, None),
    ],
)
def test_matching_words_are_quoted_as_the_item_spells_them(query, row, told):
    assert facts(task=Task.SEARCH, query=query).words(row) == told


def test_a_signal_that_gives_all_candidates_the_same_lifts_none():
    rows = np.arange(200)
    scores = {"flat": np.full(200, 50.0), "first": 2.0 * (rows == 0), "both": 1.0 * (rows < 2)}
    scores["faint"] = 0.01 * (rows < 2)
    candidates = Candidates(Request(Task.SEARCH, ""), rows, scores)
    blend = Weights(dict.fromkeys(scores, 1))
    found = Retrieved(blend).extended(candidates, candidates.rank(blend, 3))
    assert reasons.lifting(found, rows[:3]) == [["first", "both"], ["both"], []]


@pytest.mark.parametrize("archive", ["uia-v1", "uia-v2", "shop-v2"])
def test_released_workdirs_explain_with_their_log_or_without(archive, tmp_path):
    zipfile.ZipFile(helpers.ROOT / f"tests/stored/{archive}.zip").extractall(tmp_path)
    line = {"task": "search", "request": "tent", "explain": True, "k": 3}
    lines = [line | {"signal": signal} for signal in ("bm25", "popularity")]
    words, popular = (
        answer["results"][0]["reasons"] for answer in helpers.predict(tmp_path, lines)
    )
    assert words == ["matches 'tent'"] and popular[0].startswith("popular: chosen ")
    shutil.rmtree(tmp_path / "prepared")
    ((hit,),) = rankjax.load(tmp_path).search(["tent"], 1, explain=True, signal="popularity")
    assert hit["reasons"] == []


def test_a_shop_counts_all_of_a_history_and_names_the_item_that_is_searched_for(tmp_path):
    zipfile.ZipFile(helpers.ROOT / "tests/stored/shop-v2.zip").extractall(tmp_path)
    shop = rankjax.load(tmp_path)
    helpers.as_personalized(shop._live)  # It now reads only the last five events.
    history = [{"item_id": "tea-1", "timestamp": day} for day in range(7)]
    ((again,),) = shop.recommend(
        history=history, k=1, repeats=True, signal="buy_again", explain=True
    )
    assert again["reasons"] == ["you chose it 7 times"]
    (named,), (mended,) = shop.search(["tent-3", "gooseneck kettel"], 1, explain=True)
    assert "is the very item that you searched for" in named["reasons"]
    assert "matches 'gooseneck' and 'kettle'" in mended["reasons"]


def test_hits_carry_the_attributes_that_are_asked_for(uia_run, tmp_path):
    ranker = rankjax.load(shutil.copytree(uia_run, tmp_path / "run"))
    ranker.update_items([{"item_id": "tea-1", "price": 4.5, "tags": ["a"], "cost": 1}])
    options = {"candidates": ["gone", "tea-1", "tent-1"], "attributes": ["price", "tags"]}
    pages = [ranker.search(["tea"], 2, offset=at, **options)[0] for at in (0, 2)]
    none = {"price": None, "tags": None}
    assert {hit["item_id"]: hit["attributes"] for page in pages for hit in page} == {
        "tea-1": {"price": 4.5, "tags": ["a"]},
        "tent-1": none,
        "gone": none,
    }
    with pytest.raises(rankjax.UserError, match=r"unknown attribute 'prize'.*price \(number\)"):
        ranker.search(["tea"], attributes=["prize"])
