"""Retraining, promotion and erasure."""

import shutil
import zipfile

import pyarrow.parquet as pq
import pytest

import rankjax
from rankcore.data.dataset import Dataset
from rankcore.io import files, records
from rankcore.run.workdir import Workdir
from rankcore.serving.predictor import CataloguePredictor
from rankjax.shop.live import retraining
from tests import helpers
from tests.conftest import SCRATCH
from tests.rankcore.train.test_precision import started
from tests.rankjax.server.test_routes import metric, until
from tests.rankjax.shop.live.conftest import (
    ORDERS,
    START,
    customer,
    orders,
    served,
    shuffled,
    sku,
    train,
)
from uia_jax.model.encoder import Encoder

ANN, BOB = customer(7), customer(8)
RULES = {"filter": {"in_stock": {"ne": False}}, "blocked": [sku(3)], "pinned": {"tea": ["hat"]}}
EDITS = {
    "upsert": [{"item_id": sku(1), "in_stock": False}, {"item_id": "hat", "text": "wool hat"}],
    "remove": [sku(2)],
}


def traces(folder, text):
    """Return the files that hold a text, in their bytes or in their unpacked columns."""

    def holds(path):
        unpacked = str(pq.read_table(path).to_pydict()) if path.suffix == ".parquet" else ""
        return text.encode() in path.read_bytes() or text in unpacked

    return [path for path in folder.rglob("*") if path.is_file() and holds(path)]


def edit(shop):
    shop.call("POST", "items", EDITS)
    shop.call("PUT", "rules", RULES)
    shop.send(*orders(ORDERS, 30))


def assert_edited(shop):
    found = shop.ids("search", "tea", k=99)
    assert found[0] == "hat" and len(found) == 58 and not {sku(1), sku(2), sku(3)} & {*found}


@pytest.mark.slow
def test_a_sound_model_is_promoted_with_everything_in_force_and_without_the_erased(
    workdir, tmp_path
):
    home = f"--workdir={workdir}"
    with served(workdir) as shop:
        edit(shop)
        shop.send({"user_id": BOB, "item_id": shop.had(BOB)[0], "event": "refund"})
        shop.call("DELETE", f"users/{ANN}")
        histories = {user: shop.had(user) for user in map(customer, range(80))}

        helpers.write_csv(spoilt := tmp_path / "spoilt.csv", shuffled(orders(0, ORDERS + 200)))
        status, _, said = helpers.command("--mode=retrain", home, f"--config.data.path={spoilt}")
        assert status == 1 and "worse" in said and not any((workdir / "models").iterdir())
        assert "no earlier model" in helpers.refused("--mode=rollback", home)

        assert "now serves model 2" in helpers.ok("--mode=retrain", home)
        until(lambda: shop.model.version.startswith("2-"))
        assert_edited(shop)
        assert {user: sorted(shop.had(user)) for user in histories} == {
            user: sorted(items) for user, items in histories.items()
        }
        assert not traces(workdir, ANN)
        learnt = records.load(files.Path(workdir / "models/2/prepared"), Dataset)
        assert len(learnt.events.item) == sum(map(len, histories.values()))
        assert "hat" in learnt.items.ids.to_pylist()

        helpers.ok("--mode=forget", home, f"--user_id={BOB}")
        assert not traces(workdir, BOB)
        helpers.ok("--mode=rollback", home)
        until(lambda: shop.model.version.startswith("1-"))
        assert_edited(shop)
        assert shop.had(BOB) == []


@pytest.mark.slow
def test_a_repointed_link_is_checked_and_inherits_the_store(trained, bert_folder, tmp_path):
    def point(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(link)

    spoilt = helpers.once(SCRATCH / "spoilt", lambda p: train(p, shuffled(orders()), bert_folder))
    for name, source in [("monday", trained), ("tuesday", trained), ("bad", spoilt / "run")]:
        shutil.copytree(source, tmp_path / name)
    (link := tmp_path / "live").symlink_to("monday")
    with served(link) as shop:
        point("bad")
        until(lambda: metric(shop.client, "rankjax_failed_promotions_total") == 1)
        edit(shop)  # Writes go on, to the model that is served.
        helpers.ok("--mode=forget", f"--workdir={link}", f"--user_id={ANN}")
        until(lambda: not shop.had(ANN))
        bobs = shop.had(BOB)
    point("tuesday")  # While no server runs.
    with served(link) as shop:
        assert shop.model.service.workdir.path.name == "tuesday"
        assert_edited(shop)
        assert (shop.had(ANN), shop.had(BOB)) == ([], bobs)
        shop.call("DELETE", f"users/{BOB}")
        until(lambda: shop.model._scrubbed.keys() == shop.model.service.erased.keys())
    for name in ("monday", "tuesday", "bad"):
        assert not traces(tmp_path / name, ANN) + traces(tmp_path / name, BOB)


def test_an_erased_user_leaves_no_trace_and_no_retry_brings_them_back(workdir, store):
    many = [
        {"user_id": customer(n % 10), "item_id": sku(n % 60), "session_id": f"visit {n % 10}"}
        for n in range(3000)
    ]
    search = {"user_id": ANN, "item_id": sku(1), "query": "a private matter", "event_id": 1}
    with served(workdir, store) as shop:
        shop.send(*many, search)
        bobs, held = shop.had(BOB), {path.parent.name for path in traces(workdir, ANN)}
        assert held >= {"rankings", "histories", "prepared"}
        assert shop.call("DELETE", f"users/{ANN}") == shop.call("DELETE", f"users/{ANN}")
        assert not any(traces(workdir, text) for text in (ANN, "visit 7", "a private matter"))
        assert ANN not in shop.model.service.store.user_ids()
        assert shop.send(search, {"user_id": ANN, "item_id": sku(2), "timestamp": START}) == {
            "stored": 0,
            "repeated": 2,
            "ignored": 0,
            "unknown_items": 0,
        }
        assert (shop.had(ANN), shop.had(BOB)) == ([], bobs)
        assert ANN not in shop.call("GET", "about")["users"]
        shop.send({"user_id": ANN, "item_id": sku(3)})  # A customer who returns starts anew.
        assert shop.had(ANN) == [sku(3)]
    kept = records.load(files.Path(workdir / "prepared"), Dataset).events
    assert len(kept.item) == sum(line["Email"] != ANN for line in orders())
    sections = helpers.read_json(workdir / "results.json")["sections"]
    assert not any(each for section in sections for each in section["examples"].values())


@pytest.mark.slow
@pytest.mark.parametrize("archive", ["uia-v1", "unitrec-v2"])
def test_other_models_forget_too_and_are_still_evaluated(archive, tmp_path):
    def users():
        paths = (tmp_path / "prepared").glob("*users.parquet")
        return {user for path in paths for user in pq.read_table(path)["value"].to_pylist()}

    zipfile.ZipFile(helpers.ROOT / f"tests/stored/{archive}.zip").extractall(tmp_path)
    before = users()
    forget = "--mode=forget", f"--workdir={tmp_path}", "--user_id=u3"
    assert "rerankers" not in helpers.ok(*forget)
    (tmp_path / "rerankers").mkdir()  # All that a reranker of format 2 has left here.
    assert "Run this on their workdirs too" in helpers.ok(*forget)
    assert "u3" in before and users() - {""} == before - {"u3"}
    helpers.ok("--mode=evaluate", f"--workdir={tmp_path}")
    assert not traces(tmp_path, "\nu3#") and rankjax.load(tmp_path)


def test_a_record_is_whole_wherever_its_replacement_stops(trained, tmp_path, monkeypatch):
    real, dataset = files.write_json, records.load(files.Path(trained / "prepared"), Dataset)
    for allowed in range(3):
        folder = files.Path(shutil.copytree(trained / "prepared", tmp_path / str(allowed)))
        count, writes = len(list(folder.iterdir())), iter([real] * allowed)
        with monkeypatch.context() as patch, pytest.raises(StopIteration):
            patch.setattr(files, "write_json", lambda *given, w=writes: next(w)(*given))
            records.replace(folder, dataset)
        assert (
            records.sound(folder) and records.load(folder, Dataset).items.ids == dataset.items.ids
        )
        records.sweep(folder)
        assert records.sound(folder) and len(list(folder.iterdir())) == count


@pytest.mark.slow
def test_retraining_encodes_only_new_texts(bert_folder, tmp_path, monkeypatch):
    def searched(lines, query):
        return [line | {"query": query(line) * (at % 3 == 0)} for at, line in enumerate(lines)]

    train(tmp_path, searched(orders(), lambda line: f"a {line['Product name']}"), bert_folder)
    with served(tmp_path / "run") as shop:
        shop.call("POST", "items", {"upsert": [{"item_id": sku(1), "text": "wool hat"}]})
        shop.send(*searched(orders(ORDERS, 30), lambda _: "green"))
    encoded, encode, tokenizer = [], Encoder._encode, Workdir(tmp_path / "run").backbone.tokenizer

    def noted(self, tower, texts):
        encoded.extend(tuple(text.tokens[1:-1]) for text in texts)
        return encode(self, tower, texts)

    monkeypatch.setattr(Encoder, "_encode", noted)
    monkeypatch.setattr(CataloguePredictor, "warm", lambda _: None)  # It asks made-up requests.
    helpers.ok("--mode=retrain", f"--workdir={tmp_path}/run", "--force")
    new = {tuple(tokens) for tokens in tokenizer(["wool hat", "green"], 16)}
    # One known text shows whether items and requests are encoded alike.
    assert new <= {*encoded} and len({*encoded} - new) <= 1


@pytest.mark.parametrize(
    ("stored", "used"), [("float32", "float32"), ("bfloat16", "auto"), (None, "auto")]
)
def test_retraining_keeps_float32_and_otherwise_chooses_its_precision_anew(tmp_path, stored, used):
    workdir = started(tmp_path, "shop", precision=stored)
    workdir.record["model"] = "shop"
    assert retraining._config(workdir, {}).precision == used
