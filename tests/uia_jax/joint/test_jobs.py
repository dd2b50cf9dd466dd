"""`uia_joint` from the command line, on the demo shop."""

import shutil
import signal

import numpy as np
import pytest

import rankjax
from rankcore.train import precision
from tests import helpers
from tests.helpers import predict, scores_by_item
from tests.processes import finish, start
from tests.rankcore.train.test_faults import at_step
from tests.rankjax.server.conftest import WRITER, serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def log(shop, tmp_path_factory):
    """The shop's events as a log: a query where one was typed, no tasks, and ten users."""
    folder = tmp_path_factory.mktemp("log")
    shutil.copy(shop / "items.csv", folder)
    lines = [
        {name: event[name] for name in ("item_id", "timestamp")}
        | {"user_id": "u" + event["user_id"][-1]}
        | {"query": event["request"] * (event["task"] == "search")}
        for event in helpers.read_csv(shop / "events.csv")
    ]
    helpers.write_csv(folder / "events.csv", lines)
    return folder


@pytest.fixture(scope="module")
def flags(log, bert_folder):
    small = {
        "data.path": log,
        "model.backbone": bert_folder,
        "engine": "jax",
        "joint.width": 16,
        "joint.layers": 1,
        "train.max_steps": 4,
        "train.validations": 1,
        "train.keep": "last",
    }
    return ["--config=uia_joint", *helpers.flags(small)]


@pytest.fixture(scope="module")
def study(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    rows = "--config.study.rows=full,similar_alone,no_history,apn,jsr,srjgraph"
    return folder, helpers.ok(*flags, "--mode=study", rows, f"--workdir={folder}")


def test_the_study_has_its_rows_and_skips_an_absent_task(study):
    folder, said = study
    assert "Skipping similar_alone" in said and "Failed" not in said
    table = (folder / "table.md").read_text()
    for row in (
        "Joint model",
        "No history",
        "Attentive",
        "JSR",
        "SRJGraph",
        "BM25",
        "Query clicks",
    ):
        assert row in table
    tested = helpers.read_json(folder / "full/metrics.json")["test"]
    assert set(tested) == {"search", "guest_search", "recommend", "recommend_new"}
    for row, differ in [("full", True), ("no_history", False)]:
        runs = (folder / row / f"rankings/test.{name}.run" for name in ("search", "guest_search"))
        assert (len({run.read_text() for run in runs}) == 2) == differ


def test_a_user_counts_in_search_and_recommend_as_their_history_does(study, log):
    events = helpers.read_csv(log / "events.csv")
    user = events[0]["user_id"]
    past = [
        {"item_id": e["item_id"]}
        | ({"task": "search", "request": e["query"]} if e["query"] else {})
        for e in sorted(events, key=lambda e: e["timestamp"])
        if e["user_id"] == user
    ]
    search, recommend = {"task": "search", "request": "tent"}, {"task": "recommend"}
    lines = [line | who for line in (search, recommend) for who in ({"user_id": user}, {})]
    answers = predict(study[0] / "full", [*lines, search | {"history": past}])
    assert [each["personalized"] for each in answers] == [True, False, True, False, True]
    own, guest, *_, given = map(scores_by_item, answers)
    assert own != guest and all(0 < score <= 1 for score in own.values())
    assert len(set(own) & set(given)) >= 8
    ranker = rankjax.load(study[0] / "full")
    found = scores_by_item({"results": ranker.recommend([user])[0]})
    assert found == pytest.approx(scores_by_item(answers[2]), rel=1e-4)


def test_the_server_answers_as_predict_does(study):
    search = {"task": "search", "request": "tent"}
    lines = [search, search | {"user_id": "u1"}, {"task": "recommend", "user_id": "u1"}]
    with serving(study[0] / "full") as client:
        served = client.post("/v1/rank", json=lines, headers=WRITER).json()
    assert [each["personalized"] for each in served] == [False, True, True]
    for answer, expected in zip(served, predict(study[0] / "full", lines), strict=True):
        assert scores_by_item(answer) == pytest.approx(scores_by_item(expected), rel=1e-4)


def test_the_network_trains_in_bfloat16_where_that_pays(flags, study, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "MIN_FLOPS", 0)
    monkeypatch.setattr(precision, "bfloat16_pays", lambda: True)
    helpers.ok(*flags, f"--workdir={tmp_path}")
    rounded, exact = (np.array(helpers.losses(each)) for each in (tmp_path, study[0] / "full"))
    assert 0 < np.abs(rounded - exact).max() < 0.1


def test_a_killed_run_resumes_to_the_same_weights(flags, study, tmp_path):
    arguments = *flags, "--config.train.checkpoint_every=2", f"--workdir={tmp_path}"
    wait = "import time; time.sleep(1); os.kill(os.getpid(), 9)"  # For the checkpoint of step 2.
    assert finish(start(*arguments, before=at_step(4, wait)))[0] == -signal.SIGKILL
    assert (tmp_path / "checkpoints/phase1/2").exists()
    helpers.ok(*arguments)
    for name in ("phase1/last", "phase3/last"):
        np.testing.assert_equal(*(helpers.weights(w, name) for w in (tmp_path, study[0] / "full")))


@pytest.mark.parametrize("row", ["full", "srjgraph"])
def test_an_item_that_is_added_later_is_ranked(study, tmp_path, row):
    workdir = shutil.copytree(study[0] / row, tmp_path / row)
    rankjax.load(workdir).update_items([{"item_id": "new", "text": "Zebra saddle"}], ["tent-1"])
    ranker = rankjax.load(workdir)
    (hits,) = ranker.search(["zebra saddle"], 500, history=["new"])
    found = [hit["item_id"] for hit in hits]
    assert "tent-1" not in found and "new" in found[: 1 if row == "full" else None]


def test_tuned_towers_are_trained_and_served(flags, study, tmp_path):
    tuned = {"tuning.towers": "tuned", "tuning.learning_rate": 1e-2, "tuning.share": 0.5}
    helpers.ok(*flags, *helpers.flags(tuned), "--config.refit=never", f"--workdir={tmp_path}")
    before, after = (helpers.weights(tmp_path, f"phase{number}/last") for number in (1, 2))
    changed = {k for k, v in before.items() if not np.array_equal(v, after[f"joint/{k}"])}
    assert "items/text" in changed and not any("whitening" in name for name in changed)
    served, frozen = (rankjax.load(each).encode(["Tent"]) for each in (tmp_path, study[0] / "full"))
    assert np.abs(served - frozen).max() > 1e-3
