"""From a raw order export to every task."""

import dataclasses
import random
import shutil
from unittest import mock

import numpy as np
import pytest

import rankjax
from rankcore.evaluation.comparison import Comparison
from rankcore.retrieval import batches
from rankcore.retrieval.visits import Rhythm, Visits
from rankcore.run.workdir import Workdir
from rankcore.runtime import background
from rankjax.rerank import training, weighing
from rankjax.rerank.first import ShopStage
from rankjax.rerank.second import _as_in_training
from rankjax.shop.ranking.policy import Policy
from rankjax.shop.ranking.retriever import ShopRetriever
from rankjax.shop.signals.backtested import fitting, pasts
from tests import helpers
from tests.helpers import predict, scores_by_item
from tests.rankjax.server.conftest import WRITER, serving
from unitrec_jax.config import UnitrecData

WORDS = ["kettle", "tent", "mouse", "knife", "tea", "leash", "stove", "grinder", "mug", "lamp"]
LOOKS = ["red", "green", "white", "glass", "steel", "black", "small", "large"]
TEXTS = [f"{look} {word}" for word in WORDS for look in LOOKS]
COLUMNS = {
    "item_id": "Code",
    "text": "Name",
    "user_id": "Customer",
    "session_id": "Invoice",
    "timestamp": "Date",
    "quantity": "Qty",
}


def code(item):
    return f"{22400 + item}"


def partner(item):
    """Bought together, though no word says so."""
    return (item + 40) % 80


def orders(count=1500):
    """Each customer has a staple, and every order a pair. The last orders bring a craze."""
    rng, lines = random.Random(0), []
    for number in range(count):
        customer, item = rng.randrange(200), rng.randrange(80)
        items = [item, partner(item), *[customer % 80] * (rng.random() < 0.8)]
        known = {"Invoice": number, "Date": 1_700_000_000 + 600 * number, "Qty": 1}
        known["Customer"] = "" if number % 10 == 0 else f"c{customer}"
        lines += [{"Code": code(each), "Name": TEXTS[each], **known} for each in items]
        if number > 0.93 * count:
            lines.append({"Code": "CRAZE1", "Name": "wool hat", **known})
    return [*lines, lines[0] | {"Invoice": "C1", "Qty": -1}]


def run(bert_folder, folder, lines, cores=1):
    postage = [line | {"Code": "POST", "Name": "Postage"} for line in lines[::3]]
    helpers.write_csv(folder / "orders.csv", lines + postage)
    settings = {f"data.columns.{ours}": theirs for ours, theirs in COLUMNS.items()} | {
        "data.path": folder / "orders.csv",
        "model.backbone": bert_folder,
        "joint.width": 8,
        "joint.layers": 1,
        "train.batch_size": 64,
        "train.max_steps": 4,
        "train.validations": 1,
    }
    with mock.patch.object(background, "machine", mock.MagicMock(cores=lambda: cores)):
        return helpers.ok("--config=shop", f"--workdir={folder}/run", *helpers.flags(settings))


@pytest.fixture(scope="module", autouse=True)
def networks_learn_from_little():
    with mock.patch.object(fitting, "MIN_QUERIES", 100), mock.patch.object(pasts, "BACKTESTS", 2):
        yield


@pytest.fixture(scope="module")
def made(bert_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return folder / "run", run(bert_folder, folder, orders())


def ids(answer):
    return list(scores_by_item(answer))


def test_the_report_sets_the_blend_beside_each_signal(made):
    workdir, output = made
    assert "1 returns" in output and "Not evaluated" in output and "search, similar" in output
    sections = {s["task"]: s for s in helpers.read_json(workdir / "results.json")["sections"]}
    assert list(sections) == ["complement", "recommend", "recommend_new"]
    for task, baseline in [("complement", "Co-purchase counts"), ("recommend", "Buy it again")]:
        scores = {name: np.array(s["ndcg@10"]) for name, s in sections[task]["systems"].items()}
        assert scores[baseline].mean() > 3 * scores["Recent popularity"].mean()
        assert scores["model"].mean() > 0.96 * max(each.mean() for each in scores.values())
        assert not any(
            Comparison.of(s, scores["model"]).significantly_worse for s in scores.values()
        )
    assert {"Joint model", "Bought-together network", "Next-visit network"} <= set(scores)
    assert sections["complement"]["reach"]["model"]["new"] < 0.2  # The craze, which it never saw.
    assert "Head, tail and new" in (workdir / "report.html").read_text("utf-8")


def test_orders_alone_get_no_task_heads(made):
    assert "linear head" not in made[1]
    with pytest.raises(rankjax.UserError, match="task_embedding"):
        rankjax.load(made[0]).complement([code(3)], signal="task_embedding")


def test_every_task_answers(made):
    lines = [
        {"task": "complement", "request": code(3)},
        {"task": "complement", "request": [code(3), code(11)], "k": 3},
        {"task": "search", "request": code(23)},
        {"task": "search", "request": "gren ketle"},
        {"task": "similar", "request": code(0)},
    ]
    one, basket, by_code, misspelt, similar = map(ids, predict(made[0], lines))
    one = [item for item in one if item != "CRAZE1"]  # It goes with everything now.
    assert one[0] == code(43) and {code(43), code(51)} <= set(basket)
    assert by_code[0] == code(23) and misspelt[0] == code(1)
    assert code(0) not in similar and {"red", "kettle"} & set(
        TEXTS[int(similar[0]) - 22400].split()
    )


def test_recommendations_follow_the_user_and_a_stranger_gets_what_is_popular_now(made):
    shop = rankjax.load(made[0])
    first, second, stranger = shop.recommend(["c5", "c17", "nobody"], 3)
    assert code(5) in scores_by_item({"results": first}) and code(17) in ids({"results": second})
    assert stranger[0]["item_id"] == "CRAZE1"  # Only the refit knows it.
    had = {line["Code"] for line in orders() if line["Customer"] == "c5"}
    (fresh,) = shop.recommend(["c5"], 999, repeats=False)
    assert set(ids({"results": fresh})) == {"CRAZE1", *map(code, range(80))} - had
    (given,) = shop.recommend(history=[{"item_id": code(9)}, "unknown"], k=3)
    assert code(9) in ids({"results": given})


@pytest.mark.parametrize("narrow", [batches.NARROW, 0], ids=["tables", "sparse sums"])
@pytest.mark.parametrize("block", [4, 256])
def test_a_batch_is_answered_as_its_lines_are_one_by_one(made, narrow, block, monkeypatch):
    users = [{"task": "recommend", "user_id": f"c{n}"} for n in range(1, 8)]
    lines = [
        *users,
        *(line | {"repeats": False, "exclude": [code(7)]} for line in users[:3]),
        users[0] | {"candidates": [code(n) for n in range(9)]},
        users[1] | {"session": [code(4), code(4), {"item_id": code(6), "event": "view"}]},
        users[2] | {"k": 70, "offset": 3},
        {"task": "recommend", "user_id": "nobody"},
        {"task": "complement", "request": [code(3), code(11)], "user_id": "c2"},
        {"task": "complement", "request": code(5)},
        {"task": "similar", "request": code(5)},
        {"task": "search", "request": "red", "user_id": "c3"},
        {"task": "search", "request": "kettle"},
    ]
    shop = rankjax.load(made[0])
    alone = [shop.answer([line])[0] for line in lines]
    monkeypatch.setattr(batches, "NARROW", narrow)
    monkeypatch.setattr(ShopRetriever, "block", block)
    for together, expected in zip(shop.answer(lines), alone, strict=True):
        assert ids(together) == ids(expected)
        assert scores_by_item(together) == pytest.approx(scores_by_item(expected), abs=1e-4)


def test_a_charge_is_no_result_and_says_nothing_in_a_request(made):
    requests = [code(3), ["POST", code(3)], "POST"]
    lines = [{"task": "complement", "request": each, "k": 999} for each in requests]
    one, basket, alone, popular = map(
        ids, predict(made[0], [*lines, {"task": "recommend", "k": 999}])
    )
    assert "POST" not in one + popular and (basket, alone) == (one, popular)


def test_a_search_puts_what_sells_and_the_customers_own_first_but_never_overrides_the_query(
    bert_folder, tmp_path
):
    """Mug 0 has stopped selling, 1 is the best-seller, and only ann buys 2."""
    texts = [*(f"{look} mug" for look in LOOKS), "red mug", "green tea", "dome tent"]
    sold = [(n % 9, 0 if n < 300 else 1 if n % 2 else 3 + n // 2 % 6) for n in range(600)]
    log = [
        {"item_id": f"SKU-{each}", "text": texts[each], "user_id": user, "timestamp": 10**9 + time}
        for time, (user, item) in enumerate(sold)
        for user, each in [(f"u{user}", item), (f"u{user}", 9 + time % 2)]
        + [("ann", 2), ("bob", 0)][: 1 + (time < 300)] * (time % 100 == 0)
    ]
    log = [line | {"split": "test" if line["timestamp"] > 10**9 + 550 else "train"} for line in log]
    log.append(log[-1] | {"item_id": "LATE-1", "text": "wool hat"})
    settings = {"model.backbone": bert_folder, "train.max_steps": 0}
    shop = rankjax.train("shop", tmp_path, events=log, overrides=settings)
    shop.update_items([{"item_id": "NEW-1", "text": "blue mug"}])

    def found(query, user=None):
        return [hit["item_id"] for hit in shop.search([query], 10, user_id=user)[0]]

    assert found("mug")[0] == "SKU-1" and found("mug")[-2:].count("SKU-0") == 1
    assert "NEW-1" in found("mug")[:4] and found("mug", "ann")[0] == "SKU-2"
    assert found("mug", "bob")[0] == "SKU-1"
    assert found("glass mug", "ann")[0] == "SKU-3" and found("SKU-0", "ann")[0] == "SKU-0"
    assert "SKU-8" not in [hit["item_id"] for hit in shop.similar(["SKU-0"], 99)[0]]  # Its twin.
    # Even without training, and with a split of its own, what is served knows the test events.
    assert shop.search(["hat"], signal="recent_popularity", candidates=["LATE-1"])[0]


def test_users_searches_get_a_blend_of_their_own(bert_folder, tmp_path):
    """Each user always picks their own mug, which no count of the query's clicks can know."""
    log = [
        {"item_id": n % 8, "text": f"{LOOKS[n % 8]} mug", "query": "mug", "user_id": f"u{n % 40}"}
        | {"timestamp": 10**9 + n}
        for n in range(2400)
    ]
    settings = {"model.backbone": bert_folder, "train.max_steps": 0}
    shop = rankjax.train("shop", tmp_path, events=log, overrides=settings)
    assert set(Policy.load(Workdir(tmp_path)).curves) >= {"search", "personal_search"}
    assert helpers.read_json(tmp_path / "metrics.json")["test"]["personal_search"]["ndcg@10"] == 1
    answers = shop.search(["mug", "mug", "red mug"], 1, user_ids=["u3", "u5", "u5"])
    assert [hit["item_id"] for (hit,) in answers] == ["3", "5", "0"]


def test_shares_add_up_and_a_filter_changes_no_score(made):
    line = {"task": "complement", "request": code(3), "user_id": "c5", "explain": True}
    whole, rest = predict(made[0], [line, line | {"exclude": [code(43)], "k": 9}])
    for hit in whole["results"]:
        assert sum(hit["shares"].values()) == pytest.approx(hit["score"], abs=1e-4)
    expected = scores_by_item(whole)
    del expected[code(43)]
    assert scores_by_item(rest) == pytest.approx(expected)


def test_http_answers_equal_predicts(made):
    lines = [{"task": "recommend", "user_id": "c5"}, {"task": "complement", "request": [code(3)]}]
    with serving(made[0]) as client:
        answers = client.post(
            "/v1/rank", json=[*lines, {"task": "similar", "request": []}], headers=WRITER
        ).json()
    assert answers[:2] == predict(made[0], lines) and "basket is empty" in str(answers[2])


def test_a_new_item_is_ranked_by_its_text_and_survives_a_repair(made, tmp_path):
    workdir = shutil.copytree(made[0], tmp_path / "run")
    rankjax.load(workdir).update_items([{"Code": "N1", "Name": "purple dog bowl"}], [code(43)])
    lines = [
        {"task": "search", "request": "dog bowl"},
        {"task": "complement", "request": code(3), "k": 999},
        {"task": "recommend", "history": ["N1"], "repeats": False},
    ]
    before = predict(workdir, lines)
    assert ids(before[0])[0] == "N1" and "N1" in ids(before[1]) and code(43) not in ids(before[1])
    vectors = workdir / "index/1/signals.text_similarity.vectors.npy"
    vectors.write_bytes(vectors.read_bytes()[:-64] + bytes(64))
    assert "damaged" in helpers.refused(
        "--mode=predict", f"--workdir={workdir}", "--input=/dev/null"
    )
    assert "damaged: index/1" in helpers.ok(f"--workdir={workdir}")
    assert predict(workdir, lines) == before


@pytest.mark.slow
def test_events_after_the_split_change_nothing_that_was_fitted_for_evaluation(
    made, bert_folder, tmp_path
):
    lines = orders()
    late = [
        line
        for line in lines
        if line["Date"] > 1_700_000_000 + 600 * 1400 and line["Code"] != "CRAZE1"
    ]
    for line in late:  # Other items, but still distinct within an order.
        item = (int(line["Code"]) - 22400 + 7) % 80
        line.update(Code=code(item), Name=TEXTS[item])
    run(bert_folder, tmp_path, lines, cores=2)  # Nor does counting in the background.

    def stored(workdir, name):
        return helpers.read_json(workdir / name / "checksums.json")

    for name, same in [("index/0", True), ("policy", True), ("index/1", False)]:
        assert (stored(tmp_path / "run", name) == stored(made[0], name)) == same, name


def test_a_missing_column_names_the_files_columns_and_the_flag(tmp_path):
    helpers.write_csv(tmp_path / "orders.csv", orders(10))
    message = helpers.refused(
        "--config=shop", f"--workdir={tmp_path}", f"--config.data.path={tmp_path}/orders.csv"
    )
    assert "'Invoice'" in message and "--config.data.columns.item_id=" in message


@pytest.mark.parametrize(
    ("columns", "count", "evaluated"),
    [
        ("query", 400, ["search"]),
        ("session_id", 400, ["complement"]),
        ("user_id", 400, ["recommend", "recommend_new"]),
        ("query session_id user_id timestamp", 12, ["search", "complement"]),
    ],
)
def test_any_log_serves_every_task(bert_folder, tmp_path, columns, count, evaluated):
    theirs = COLUMNS | {"query": "Name"}
    log = [
        {name: line[theirs[name]] for name in ("item_id", "text", *columns.split())}
        for line in orders(count)
    ]
    settings = {"model.backbone": bert_folder, "train.max_steps": 0}
    shop = rankjax.train("shop", tmp_path, events=log, overrides=settings)
    assert list(helpers.read_json(tmp_path / "metrics.json")["test"]) == evaluated
    item, text = log[0]["item_id"], log[0]["text"]
    assert shop.search([text], 1)[0][0]["item_id"] == item
    answers = shop.similar([item], 3) + shop.complement([item], 3) + shop.recommend([None], 3)
    assert [len(hits) for hits in answers + shop.recommend(history=[item], k=3)] == [3] * 4


def test_guests_without_sessions_do_not_shrink_the_usual_visit():
    visit = np.append(np.arange(16), 16 + np.arange(24) // 8)
    users = np.array([-1] * 16 + [0] * 3)
    visits = Visits(visit, users, 10.0 * np.arange(19), np.arange(40) % 8, 8, np.ones(40))
    assert Rhythm.of(visits) == Rhythm(size=8, gap=10, now=180)


def test_a_reranker_trains_on_the_histories_and_targets_that_it_will_be_given(made, monkeypatch):
    workdir = Workdir(made[0])
    no_repeats = dataclasses.replace(Policy.load(workdir), repeats=False)
    monkeypatch.setattr(Policy, "load", lambda _: no_repeats)
    corpus = training._corpus(UnitrecData(candidates=5, max_turns=4), workdir)
    histories = ShopStage(workdir.config(ShopStage.config), workdir, 0).log.histories
    assert len(corpus.train.events) > 1000
    for number, at in enumerate(corpus.train.events):
        history = histories.before(corpus.log.user[at], corpus.log.times[at], 999)
        assert not np.isin(corpus.train.candidates(number), history.items).any()
        assert list(corpus.train.histories[number]) == list(_as_in_training(history).items[-4:])


@pytest.mark.slow
def test_a_reranker_learns_from_the_shop_and_reorders_recommendations_alone(
    made, bert_folder, tmp_path, monkeypatch
):
    first, second = shutil.copytree(made[0], tmp_path / "first"), tmp_path / "second"
    small = {"data.path": first, "model.embedding_backbone": bert_folder, "train.max_steps": 0}
    helpers.ok("--config=unitrec_custom:next_item", f"--workdir={second}", *helpers.flags(small))
    lines = [
        {"task": "recommend", "user_id": "c5"},
        {"task": "recommend", "user_id": "c5", "repeats": False},
        {"task": "complement", "request": code(3), "user_id": "c5"},
    ]
    plain = list(map(ids, predict(first, lines)))
    assert list(map(ids, predict(first, lines, f"--reranker={second}"))) == plain  # Untrained.

    monkeypatch.setattr(
        weighing, "best_share", lambda queries, *_: float(queries.name == "recommend")
    )
    both = [f"--reranker={second}", "--rerank_depth=10"]
    reranked = list(map(ids, predict(first, lines, *both)))
    assert reranked[1:] == plain[1:]
    assert reranked[0] != plain[0] and set(reranked[0]) == set(plain[0])
    helpers.ok("--mode=evaluate", f"--workdir={first}", *both)
    found = helpers.read_json(first / "reranked/results.json")
    assert found["protocol"]["Left out"].startswith("0 test queries")
    systems = {section["task"]: section["systems"] for section in found["sections"]}
    assert systems["recommend"]["model"] != systems["recommend"]["The shop alone"]
    assert systems["recommend_new"]["model"] == systems["recommend_new"]["The shop alone"]
