"""A request's filter, exclusions, user and explanation, in `predict` and in Python."""

import dataclasses
import re

import numpy as np
import pytest

import rankjax
from rankcore.retrieval.blend import Weights
from rankcore.retrieval.polls import Poll
from rankcore.retrieval.retriever import Retriever
from tests import helpers

STOCK = [
    {"item_id": "tea-1", "price": 4.5, "brand": "Acme", "in_stock": True, "tags": ["green", "bio"]},
    {"item_id": "tea-2", "price": 20, "brand": "Brava", "in_stock": False, "tags": "black"},
    {"item_id": "tea-3", "price": "31", "brand": "Acme", "in_stock": "TRUE"},
    {"item_id": "tent-1", "price": None, "brand": "Corto"},
]


@pytest.fixture
def stocked(workdir):
    ranker = rankjax.load(workdir)
    ranker.update_items(STOCK)
    return ranker


def ids(hits):
    return [hit["item_id"] for hit in hits]


def blended(ranker):
    live, weights = ranker._live, Weights({"text_similarity": 1, "bm25": 0.5, "popularity": 0.25})
    retriever = dataclasses.replace(live.predictor.retriever, blends={(0, False): weights})
    live.predictor = dataclasses.replace(live.predictor, retriever=retriever)
    return live.predictor


def test_filters_and_exclusions_come_before_the_cut(stocked, workdir):
    everything = ids(stocked.search(["tent"], 999)[0])
    cases = [
        ({"filter": {"brand": ["Acme", "Brava"], "price": {"lte": 20}}}, {"tea-1", "tea-2"}),
        ({"filter": {"price": {"gt": 4.5, "lt": 31}}}, {"tea-2"}),
        ({"filter": {"in_stock": True}, "exclude": ["tea-1", "no such item"]}, {"tea-3"}),
        ({"filter": {"tags": ["bio", "black"]}}, {"tea-1", "tea-2"}),
        ({"filter": {"brand": []}}, set()),
        ({"filter": {"in_stock": {"ne": False}}}, set(everything) - {"tea-2"}),
        ({"filter": {"tags": {"not": ["bio", "black"]}, "price": {"gt": 0, "ne": 20}}}, {"tea-3"}),
        ({"filter": {}, "exclude": everything[:150]}, set(everything[150:])),
    ]
    lines = [{"task": "search", "request": "tent", "k": 2, **options} for options, _ in cases]
    for (options, wanted), answer in zip(cases, helpers.predict(workdir, lines), strict=True):
        expected = [item for item in everything if item in wanted][:2]
        assert ids(answer["results"]) == ids(stocked.search(["tent"], 2, **options)[0]) == expected
    (shelf,) = stocked.similar(["tea-2"], filter={"in_stock": True})
    assert set(ids(shelf)) == {"tea-1", "tea-3"}


@pytest.mark.parametrize(
    "given",
    [
        {"colour": "red"},
        {"price": "20"},
        {"price": True},
        {"price": {"lte": float("nan")}},
        {"price": 10**400},
        {"in_stock": 1},
        {"brand": None},
        {"brand": {"gt": "A"}},
        {"brand": [["Acme"]]},
        ["brand"],
    ],
)
def test_a_bad_filter_lists_the_attributes(stocked, given):
    with pytest.raises(rankjax.UserError, match=r"price \(number\), brand \(text\), in_stock"):
        stocked.search(["tea"], filter=given)


def test_an_update_changes_only_the_fields_that_it_gives(stocked):
    stocked.update_items([{"item_id": "tea-1", "Price": None}, {"item_id": "tea-2", "brand": 7}])
    assert ids(stocked.search(["tea"], filter={"price": {"lt": 30}})[0]) == ["tea-2"]
    assert ids(stocked.search(["tea"], filter={"tags": "bio", "brand": "Acme"})[0]) == ["tea-1"]
    assert ids(stocked.search(["tea"], filter={"brand": "7"})[0]) == ["tea-2"]
    with pytest.raises(rankjax.UserError, match="price has a value of the wrong type"):
        stocked.update_items([{"item_id": "tea-1", "price": "on request"}])
    with pytest.raises(rankjax.UserError, match="To add it, give its text"):
        stocked.update_items([{"item_id": "tea-99", "price": 5}])


def test_an_explained_search_keeps_the_candidates_that_its_reasons_compare(uia_run, monkeypatch):
    ranker, pruned = rankjax.load(uia_run), []
    blended(ranker)
    monkeypatch.setattr(Poll, "pruned", lambda poll, *_: pruned.append(poll) or poll)
    for queries in (["green tea"], ["green tea", "tent"]):
        pruned.clear()
        ranker.search(queries, explain=True)
        assert not pruned
        ranker.search(queries)
        assert len(pruned) == len(queries)


def test_shares_add_up_to_the_score_and_a_signal_can_rank_alone(uia_run):
    ranker = rankjax.load(uia_run)
    predictor = blended(ranker)
    (plain,), (explained,) = (ranker.search(["green tea"], explain=on) for on in (False, True))
    assert [{name: hit[name] for name in plain[0]} for hit in explained] == plain
    assert [sum(hit["shares"].values()) for hit in explained] == pytest.approx(
        [hit["score"] for hit in plain], abs=1e-6
    )
    assert explained[0]["shares"]["bm25"] > 0 and "shares" not in plain[0]
    line = {"task": "search", "request": "sencha", "signal": "bm25"}
    assert ids(predictor.answer([predictor.parse(line)])[0]["results"]) == ["tea-1"]


def test_a_user_is_known_however_pandas_wrote_the_id(uia_run):
    predictor = helpers.as_personalized(rankjax.load(uia_run)._live)
    predictor.can.users.logged.histories.user_rows["2"] = 1
    given = [2, 2.0, "2", "2.0", " 2", np.int64(2), np.float32(2), "02", None, float("nan")]
    lines = [{"task": "search", "request": "tea", "user_id": user} for user in given]
    assert [predictor.parse(line).asked.request.user for line in lines] == [1] * 7 + [-1] * 3


def test_each_request_of_a_batch_can_have_its_own_user(uia_run, monkeypatch):
    ranker, users = rankjax.load(uia_run), []
    rows, retrieve = (
        helpers.as_personalized(ranker._live).can.users.logged.histories.user_rows,
        Retriever.retrieve,
    )
    monkeypatch.setattr(
        Retriever,
        "retrieve",
        lambda self, asked, *rest: (
            users.extend(r.user for r in asked) or retrieve(self, asked, *rest)
        ),
    )
    ranker.search(["tea"] * 3, user_ids=["u3", None, "u0"])
    assert users == [rows["u3"], -1, rows["u0"]]
    with pytest.raises(rankjax.UserError, match="one for each request"):
        ranker.search(["tea"], user_ids=["u3", "u0"])
    with pytest.raises(TypeError, match="filters"):
        ranker.search(["tea"], filters={})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"filters": {}}, "unknown field 'filters'. Did you mean 'filter'?"),
        ({"excludes": None}, "Did you mean 'exclude'?"),
        ({"history": [{"item": "tea-1"}]}, "history, entry 1: unknown field 'item'. Did you mean"),
        ({"exclude": ["tea-1", 1.5]}, "exclude, entry 2: exclude must be text"),
        ({"offset": -1}, "offset must be a whole number from 0"),
        ({"group_by": "colour"}, "group_by takes"),
        ({"request": ["tea"]}, "must be a query"),
        ({"task": "recommend"}, "Choose from: search, similar, complement."),
        ({"task": None}, "The line has no 'task'"),
    ],
)
def test_a_mistake_in_a_line_is_named(uia_run, fields, message):
    with pytest.raises(rankjax.UserError, match=re.escape(message)):
        rankjax.load(uia_run)._live.predictor.parse({"task": "search", "request": "tea"} | fields)


def test_an_answer_returns_the_callers_id_and_says_whether_a_history_was_used(uia_run):
    predictor = helpers.as_personalized(rankjax.load(uia_run)._live)
    line, event = {"task": "search", "request": "tea"}, {"task": "search", "request": "x"}
    session = {"user_id": "u3", "session": [event | {"item_id": "tea-1"}]}
    parsed = [
        predictor.parse(line | more)
        for more in ({"id": {"trace": [0]}}, {"user_id": "u3", "id": 0}, {"user_id": "?"}, session)
    ]
    answers = predictor.answer(parsed)
    assert [each.get("id") for each in answers] == [{"trace": [0]}, 0, None, None]
    assert [each["personalized"] for each in answers] == [False, True, False, True]
    logged, longer = (parsed[at].asked.request.history.items.tolist() for at in (1, 3))
    assert longer == [*logged, predictor.catalogue.rows["tea-1"]][-5:]


def test_k_and_explain_change_no_result_and_pages_fit_together(uia_run, monkeypatch):
    monkeypatch.setattr(Retriever, "depth", 3)
    ranker = rankjax.load(uia_run)
    blended(ranker)
    (whole,) = ranker.search(["green tea"], 999)
    scores = [hit["score"] for hit in whole]
    assert len(set(ids(whole))) == 168 and scores == sorted(scores, reverse=True)
    for k in (2, 7, 50):
        pages = (
            ranker.search(["green tea"], k, offset=at, explain=True) for at in range(0, 4 * k, k)
        )
        assert [item for (page,) in pages for item in ids(page)] == ids(whole)[: 4 * k]


def test_candidates_alone_are_ranked_and_unknown_ones_come_last(stocked):
    stocked.update_items(remove=["tea-4"])
    listed = ["new-2", "tea-4", "tea-2", "tent-1", "new-1", "tea-2", *(f"tent-{n}" for n in (2, 3))]
    known = [item for item in ids(stocked.search(["tea"], 999)[0]) if item in listed]
    (hits,) = stocked.search(["tea"], candidates=listed)
    assert ids(hits) == [*known, "new-2", "new-1"] and len(known) == 4
    assert hits[-3]["score"] > hits[-2]["score"] > hits[-1]["score"]
    assert ids(stocked.search(["tea"], 2, candidates=listed, offset=3)[0]) == [known[3], "new-2"]
    assert ids(stocked.search(["tea"], candidates=listed, filter={"price": 20})[0]) == ["tea-2"]
    assert stocked.search(["tea"], candidates=[]) == [[]]


def test_a_group_gives_only_its_best_item(stocked, monkeypatch):
    monkeypatch.setattr(Retriever, "depth", 3)
    everything = ids(stocked.search(["tea"], 999)[0])
    stocked.update_items([{"item_id": item, "brand": "Acme"} for item in everything[:40]])
    stocked.update_items([{"item_id": item, "brand": None} for item in everything[40:]])
    assert (
        ids(stocked.search(["tea"], 3, group_by="brand")[0]) == everything[:1] + everything[40:42]
    )
    assert ids(stocked.search(["tea"], 2, group_by="brand", offset=2)[0]) == everything[41:43]
