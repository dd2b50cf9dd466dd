"""The next-item model from the command line: the whole catalogue, in evaluation and `predict`."""

import collections
import itertools
import shutil

import numpy as np
import pytest

import rankjax
from rankcore.io import records
from rankjax.cli import demo
from tests import helpers
from tests.helpers import predict, scores_by_item
from tests.rankjax.server.conftest import WRITER, serving
from tests.uia_jax.test_jobs import rescore
from unitrec_jax.data.corpus import Corpus
from unitrec_jax.serve.next_item import Shelf

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flags(shop, bert_folder):
    small = {
        "data.path": shop,
        "model.embedding_backbone": bert_folder,
        "next_item.width": 16,
        "train.max_steps": 5,
    }
    return ["--config=unitrec_custom:next_item", *helpers.flags(small)]


@pytest.fixture(scope="module")
def run(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("next-item")
    helpers.ok(*flags, "--config.refit=never", f"--workdir={folder}")
    return folder


@pytest.fixture(scope="module")
def timelines(run):
    corpus, found = records.load(run / "prepared", Corpus), collections.defaultdict(list)
    log = corpus.log
    for user, item, time in zip(log.user, log.items.values, log.times, strict=True):
        entry = {"item_id": corpus.names[item].as_py(), "timestamp": time}
        found[log.users[user].as_py()].append(entry)
    return found


def test_evaluation_ranks_what_predict_does_and_rescores(run, timelines):
    ours = helpers.read_json(run / "metrics.json")["test"]["recommend"]
    theirs = rescore(run, "test.recommend", ["recip_rank", "ndcg_cut_10", "recall_10"])
    assert [ours["mrr"], ours["ndcg@10"], ours["hr@10"]] == pytest.approx(theirs)
    assert ours["mrr"] > 0 and "auc" not in ours

    ranked = collections.defaultdict(list)
    for line in (run / "rankings/test.recommend.run").read_text().splitlines():
        ranked[line.split()[0]].append(line.split()[2])
    lines = []
    for query in ranked:
        user, number = query.split("#")
        now = timelines[user][int(number)]["timestamp"]
        lines.append({"history": [e for e in timelines[user] if e["timestamp"] < now], "k": 100})
    for line, answer, items in zip(lines, predict(run, lines), ranked.values(), strict=True):
        assert list(scores_by_item(answer))[:10] == items[:10] and len(items) == 100
        assert not {entry["item_id"] for entry in line["history"]} & set(items)


def test_the_served_model_has_learnt_every_event_and_the_scored_one_no_test_event(
    run, flags, uia_run, tmp_path
):
    refitted = tmp_path / "refitted"
    helpers.ok(*flags, "--config.next_item.train_on_valid=true", f"--workdir={refitted}")
    metrics = helpers.read_json(refitted / "metrics.json")
    before, after = (records.load(each / "shelf", Shelf) for each in (run, refitted))
    catalogues = before.catalogue, after.evaluated, after.catalogue
    assert [each.counts.sum() for each in catalogues] == [*np.bincount(after.log.split).cumsum()]
    for earlier, later in itertools.pairwise(catalogues):
        assert abs(later.vectors - earlier.vectors).max() > 1e-3
    (stranger,) = predict(refitted, [{"user_id": "a stranger", "k": 1}])
    most = np.bincount(after.log.items.values).max()
    assert stranger["results"][0]["score"] == pytest.approx(np.log1p(most))

    # Nothing that is scored on held-out events needs the weights that have learnt them.
    for path in (refitted / "weights/phase3").glob("*.safetensors"):
        path.unlink()
    assert "phase3" in helpers.refused("--mode=recommend", f"--workdir={refitted}")
    helpers.ok("--mode=evaluate", f"--workdir={refitted}")
    assert helpers.read_json(refitted / "metrics.json") == metrics and list(metrics) == ["test"]
    first = shutil.copytree(uia_run, tmp_path / "first")
    helpers.ok("--mode=evaluate", f"--workdir={first}", f"--reranker={refitted}")


def test_users_ids_and_texts_name_the_same_history(run, timelines):
    user, ids = next(iter(timelines)), ["tent-1", "espresso-1"]
    lines = [
        {"user_id": user},
        {"history": timelines[user]},
        {"history": ids},
        {"history": [demo.texts()[item] for item in ids]},
        {"user_id": "a stranger"},
        {"history": []},
    ]
    answers = [scores_by_item(answer) for answer in predict(run, lines)]
    for one, same in zip(answers[::2], answers[1::2], strict=True):
        assert one == pytest.approx(same, abs=1e-5) and len(set(one.values())) > 1
    best, second, *_ = answers[2]
    (without,) = predict(run, [{"history": ids, "exclude": [best], "k": 1}])
    assert list(scores_by_item(without)) == [second]

    ranker = rankjax.load(run)
    assert ranker.recommend(ids, k=1)[0]["item_id"] == best
    known, new, other = ranker.rank(ids, [demo.texts()[best], "A new tent", "New tea"])["score"]
    assert known == pytest.approx(answers[2][best], abs=1e-5) and new != other


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({}, "needs a `history` or a `user_id`"),
        ({"history": [{"item_id": "nope"}]}, "unknown id 'nope'"),
        ({"history": "tent-1"}, "must be a list"),
        ({"history": [], "k": 0}, "k must be"),
    ],
)
def test_bad_lines_are_refused(run, tmp_path, line, message):
    path = helpers.write_lines(tmp_path / "in", [line])
    assert message in helpers.refused("--mode=predict", f"--workdir={run}", f"--input={path}")


def test_a_served_model_forgets_a_user_and_no_other(run, tmp_path):
    workdir = shutil.copytree(run, tmp_path / "run")
    with serving(workdir) as client:

        def ask(user):
            return client.post("/v1/rank", json={"user_id": user}, headers=WRITER).json()

        before = ask("u3"), ask("u6")
        client.delete("/v1/users/u3", headers=WRITER).raise_for_status()
        assert before[0] != ask("u3") == ask("nobody") and before[1] == ask("u6")
    corpus = records.load(workdir / "prepared", Corpus)
    assert "u3" not in {*corpus.log.users.to_pylist(), *corpus.test.users.to_pylist()}
    owners = corpus.log.users.take(corpus.log.user[corpus.test.events])
    assert owners == corpus.test.users
