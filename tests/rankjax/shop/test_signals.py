"""The signals that count events, against their definitions, and the learnt blend."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.schema import Events, Items
from rankcore.data.tasks import Task
from rankcore.evaluation.queries import EvalSet
from rankcore.retrieval import blend, links
from rankcore.retrieval.base import Change, TrainingData
from rankcore.retrieval.blend import Candidates, Weights
from rankcore.retrieval.habits import Habits
from rankcore.retrieval.requests import History, Request
from rankjax.shop.ranking import blending, curves, retriever
from rankjax.shop.signals import table
from rankjax.shop.signals.backtested.forecast import Forecast
from rankjax.shop.signals.table import KINDS

SIZE = 12
ITEMS = Items(tables.strings(map(str, range(SIZE))), tables.strings(["text"] * SIZE))
ROWS = np.arange(SIZE + 1)  # With an item that came later.


def training_data(lines, queries=(), embed=None):
    """From (user, time, item) lines, or (user, time, item, query) ones."""
    user, time, item, query = np.array([(*line, -1)[:4] for line in lines]).T
    task, users = (
        np.where(query < 0, -1, Task.SEARCH),
        tables.strings(map(str, range(user.max() + 1))),
    )
    events = Events(
        item, task, query + SIZE, user, time * 1.0, 0 * item, tables.strings(queries), users
    )
    return TrainingData(
        ITEMS, np.eye(SIZE, dtype=np.float32), events, np.arange(len(item)), user, embed
    )


def scores(name, found, request):
    (proposal,) = KINDS[name].fit(found).propose([request], 3)
    every = proposal.score(ROWS)
    assert proposal.scores.tolist() == sorted(every[:SIZE], reverse=True)[: len(proposal.rows)]
    return every


def after(*visits):
    events = [(item, time, -1, "") for time, visit in enumerate(visits) for item in visit]
    return Request(Task.RECOMMEND, "", history=History.of(events))


def test_a_small_order_says_more_than_a_large_one_and_a_recent_than_an_old():
    old, small = [(0, 0, 0), (0, 0, 1)], [(1, 9, 0), (1, 9, 2)]
    large = [(2, 9, n) for n in (0, 3, 4, 5)]
    found = scores(
        "bought_together", training_data(old + small + large), Request(Task.COMPLEMENT, "", (0,))
    )
    assert found[2] == pytest.approx((15 + 4) / (15 + 2) * found[3])
    assert found[2] > found[1] > 0 == found[0] == found[SIZE]


def test_a_forecast_tells_what_recurs_from_what_gives_way():
    """Everybody has 1 again, and moves from 2 to 3. Some only ever have 4."""
    lines = [(u, u + t, item) for u in range(30) for t, item in [(0, 1), (0, 2), (1, 1), (1, 3)]]
    found = training_data(lines + [(u, u - 30 + t, 4) for u in range(30, 60) for t in (0, 1)])
    habits = Habits([after([1, 2], [SIZE]).history, after([4]).history])
    first, second = Forecast.fit(found).scores(habits, ROWS)
    assert np.flatnonzero(first).tolist() == [1, 3] and np.flatnonzero(second).tolist() == [4]
    assert not Forecast.fit(training_data([(0, 0, 1), (1, 0, 2)])).scores(habits, ROWS).any()


def test_bigrams_need_the_words_side_by_side_and_follow_updates():
    def items(*texts):
        return Items(tables.strings(map(str, range(len(texts)))), tables.strings(texts))

    def matching(signal, task=Task.SEARCH):
        return next(signal.propose([Request(task, "3/4 door locks")], 5)).rows.tolist()

    texts = "Lock for a door", "Brass door lock", "3/4 door lock"
    searched = dataclasses.replace(
        training_data([(0, 0, 1, 0)], ["lock"]),
        items=items(*texts),
        keywords=Keywords(forgiving=False),
    )
    signal = KINDS["bm25_bigrams"].fit(searched)
    assert matching(signal) == [2, 1] and matching(signal, Task.COMPLEMENT) == []
    change = Change(np.array([1, 3]), None, items(texts[0], "Brass", texts[2], "Door lock"))
    assert matching(signal.update(change)) == [2, 3]
    assert matching(KINDS["bm25_bigrams"].fit(training_data([(0, 0, 1)])).update(change)) == []


def test_learned_terms_know_which_words_matter_and_what_stands_in_for_them():
    """Shoppers ask for a cheap something, and never choose the one item that says so."""
    things = ["sofa", "lamp", "rug", "desk", "bed", "mug", "pan", "tent", "fan", "clock"]
    texts = ["cheap trick", "oak chair", *things]
    queries = ["couch", "grey couch", *(f"cheap {thing}" for thing in things[1:])]
    lines = [(0, 0, 2, 0), (0, 0, 2, 1), *((0, 0, 3 + n, 2 + n) for n in range(9))]
    items = Items(ITEMS.ids, tables.strings(texts))
    found = dataclasses.replace(training_data(lines, queries), items=items)

    def matching(signal, text, task=Task.SEARCH):
        return next(signal.propose([Request(task, text)], 2)).rows.tolist()

    plain, terms = (KINDS[name].fit(found) for name in ("bm25", "learned_terms"))
    assert matching(plain, "cheap chair")[0] == 0 and matching(plain, "couch") == []
    assert matching(terms, "cheap chair")[0] == 1 and matching(terms, "couch") == [2]
    assert matching(terms, "couch", Task.COMPLEMENT) == matching(terms, "?") == []
    more = Items(tables.strings(map(str, range(SIZE + 1))), tables.strings([*texts, "red sofa"]))
    change = Change(np.array([SIZE]), None, more)
    assert matching(terms.update(change), "red couch") == [SIZE, 2]
    assert (
        matching(KINDS["learned_terms"].fit(training_data([(0, 0, 1)])).update(change), "sofa")
        == []
    )


def test_what_follows_stays_within_a_user():
    found = scores(
        "bought_next",
        training_data([(0, 0, 1), (0, 1, 2), (0, 2, 3), (1, 3, 4), (1, 4, 1)]),
        after([1]),
    )
    assert np.flatnonzero(found).tolist() == [2, 3] and found[2] == pytest.approx(2 * found[3])


def test_ease_is_each_items_ridge_regression_on_the_others():
    had = np.random.default_rng(0).random((60, SIZE)) < 0.5
    lines = [(user, 0, item) for user, item in np.argwhere(had)]
    others, ridge = had[:, 1:] * 1.0, 5 * had.sum(0).mean()
    weights = np.linalg.solve(others.T @ others + ridge * np.eye(SIZE - 1), others.T @ had[:, 0])
    source = 1 + int(weights.argmax())
    assert scores("user_ease", training_data(lines), after([source]))[0] == pytest.approx(
        weights.max(), rel=1e-4
    )


def test_the_product_is_the_same_in_blocks(monkeypatch):
    matrix = scipy.sparse.random_array((30, 30), density=0.3, format="csr", rng=0)
    monkeypatch.setattr(links, "PRODUCTS_AT_A_TIME", 200)
    found = links.Links.between_items(matrix, matrix)._matrix.toarray()
    np.testing.assert_allclose(found, (matrix @ matrix).toarray() * (1 - np.eye(30)), rtol=1e-5)


def test_buy_again_scores_are_shares_of_the_recent_visits():
    found = scores("buy_again", training_data([(0, 0, 0)]), after([1, 2], [2, 3]))
    assert found[1:4] == pytest.approx(np.array([0.97, 1.97, 1]) / 1.97 / 2)


def test_popular_now_is_not_popular_ever_and_a_new_item_is_average():
    found = training_data([(time, time, 1 if time < 80 else 2) for time in range(100)])
    ever, now = (scores(name, found, after()) for name in ("popularity", "recent_popularity"))
    assert (ever.argmax(), now.argmax()) == (1, 2) and ever[SIZE] == pytest.approx(
        ever[:SIZE].mean()
    )


@pytest.mark.parametrize(("staggered", "best"), [(False, 1), (True, 2)])
def test_positions_in_a_history_do_not_tell_what_is_popular_now(staggered, best):
    lines = [(user, user * staggered, 1) for user in range(30)]
    lines += [(0, time, 2) for time in range(40, 45)]
    assert scores("recent_popularity", training_data(lines), after()).argmax() == best
    assert KINDS["demand"].fit(training_data(lines)).now.argmax() == best


def test_a_trend_is_against_the_items_own_past_and_an_unseen_item_is_typical():
    lines = [(0, time, item) for time in range(400) for item in (1, 2 if time < 380 else 3)]
    found = scores("trend", training_data(lines), after())
    assert found[2] < found[1] == pytest.approx(1) == found[4] and found[3] > 2


def test_the_repurchase_rate_is_of_what_others_had_again():
    lines = [(user, time, item) for user in range(9) for time, item in [(0, 1), (0, 2), (1, 1)]]
    found = scores("repurchase_rate", training_data(lines), after([1, 2]))
    assert found[1] > found[2] > 0 == found[3]


def test_an_item_was_skipped_unless_the_last_visit_had_it():
    found = training_data([(0, 0, 1)])
    assert np.flatnonzero(
        scores("skipped_last_order", found, after([1, 2], [3], [2, 4]))
    ).tolist() == [1, 3]
    assert not scores("skipped_last_order", found, after([1, 2])).any()
    assert not scores("skipped_last_order", found, after()).any()


def test_votes_come_from_the_request_or_from_those_like_it():
    queries, eye = ["red kettle", "dog lead"], np.eye(SIZE, dtype=np.float32)
    lines = [(0, 0, 1, 0), (1, 0, 1, 0), (2, 0, 2, 0), (3, 0, 7, 1)]
    found = training_data(
        lines, queries, embed=lambda asked: eye[[queries.index(text) for _, text in asked]]
    )
    assert scores("query_clicks", found, Request(Task.SEARCH, " Red  KETTLE"))[
        [1, 2, 7]
    ].tolist() == [
        1,
        0.5,
        0,
    ]
    like = Request(Task.SEARCH, "lead", vector=eye[1] + 0.1 * eye[0])
    assert not scores("query_clicks", found, like).any()
    assert (
        scores("lexical_query_clicks", found, like).argmax()
        == scores("semantic_query_clicks", found, like).argmax()
        == 7
    )


def planted(rule):
    rng, rows = np.random.default_rng(0), np.arange(30)
    found = [
        Candidates(
            Request(Task.SEARCH, ""),
            rows,
            {name: rng.random(30, np.float32) ** 16 for name in ("a", "b")},
        )
        for _ in range(500)
    ]
    return found, [rows[[rule(**each.scores).argmax()]] for each in found]


def test_curves_learn_what_no_weighted_sum_can_and_explain_it():
    found, relevant = planted(lambda a, b: a * b)
    learnt = curves.fit(found[:400], relevant[:400])

    def quality(chosen):
        return np.mean(
            [
                each.rank(chosen, 1).rows == r
                for each, r in zip(found[400:], relevant[400:], strict=True)
            ]
        )

    assert quality(learnt) > 0.85 > 0.7 > blend.search_grid(found, "a", quality)[1]
    np.testing.assert_allclose(
        sum(learnt.shares(found[0]).values()), learnt.score(found[0]), rtol=1e-5
    )


def test_no_blend_holds_a_signal_against_an_item():
    found, relevant = planted(lambda a, b: a - b)

    def quality(weights):
        return np.mean(
            [each.rank(weights, 1).rows == r for each, r in zip(found, relevant, strict=True)]
        )

    assert blend.search_grid(found, "a", quality)[0] == Weights({"a": 1})
    assert curves.fit(found, relevant).signals == ["a"]


def test_a_purchase_counts_for_more_than_a_view():
    data = training_data([(user, user, item) for user in range(9) for item in (0, 1, 2)])
    weight = np.where(data.events.item == 1, 0.1, 1).astype(np.float32)
    data = dataclasses.replace(data, events=dataclasses.replace(data.events, weight=weight))
    asked = Request(Task.COMPLEMENT, "", (0,), history=data.histories.before(0, np.inf, 9))
    for name in ("popularity", "recent_popularity", "bought_together", "buy_again"):
        found = scores(name, data, asked)
        assert found[2] > 2 * found[1] > 0, name


def test_a_blend_is_only_learnt_if_it_wins_on_queries_that_it_never_saw(monkeypatch):
    found, relevant = planted(lambda a, b: a * b)
    asked = EvalSet(0, Task.SEARCH, [], [], [], relevant)
    monkeypatch.setattr(table, "prior", lambda *_: {"a": 1})
    assert blending.fit(found, asked).weights[:, 1:].any()
    assert blending.described(blending.fit(found, asked), found).count("%") == 2

    class ByHeart:
        signals = ("a",)

        def __init__(self, found, relevant):
            self.answers = [each.scores["a"][r] for each, r in zip(found, relevant, strict=True)]

        def score(self, candidates):
            return 1.0 * np.isin(candidates.scores["a"], self.answers)

    monkeypatch.setattr(curves, "fit", ByHeart)
    assert isinstance(blending.fit(found, asked), curves.Curves)


@pytest.mark.parametrize(
    ("phrase", "flags"),
    [
        ("red  MUG ", [1, 0, 0]),
        ("red mug", [1, 1, 0]),
        ("mug", [1, 0, 1]),
        ("(1.5", [0, 0, 1]),
        ("\\E é\0[", [0, 0, 0]),
    ],
)
def test_a_phrase_is_its_words_in_their_order_and_never_a_pattern(phrase, flags):
    texts = tables.strings(["Red mug, large", "Red mugs 125", "Mug, red (1.5 l)"])
    assert retriever._have_phrase(texts, phrase).tolist() == flags


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("«tee» set", True),
        ("緑茶・TEE", True),
        ("big-TEE", True),
        ("Eißtee", False),
        ("EISTEE", False),
    ],
)
def test_a_phrase_begins_after_any_punctuation_and_never_within_a_word(text, found):
    assert retriever._have_phrase(tables.strings([text]), "tee").tolist() == [found]
