"""The HTTP API."""

import concurrent.futures
import json
import shutil
import threading
import time

import httpx
import numpy as np
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import rankjax
from rankcore.serving.events import reading
from rankjax.server import bodies, reads, work
from tests import helpers
from tests.rankjax.server.conftest import READER, WRITER, serving

SEARCH = {"task": "search", "request": "green tea"}


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("It never happened.")


def metric(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


def assert_same(answers, expected):
    for answer, other in zip(answers, expected, strict=True):
        assert answer.keys() == other.keys()
        assert helpers.scores_of(answer) == pytest.approx(helpers.scores_of(other), abs=1e-5)


def test_answers_equal_predicts_alone_and_in_a_list(client, stocked):
    def rank(body):
        return client.post("/v1/rank", json=body, headers=READER).json()

    lines = [
        SEARCH | {"k": 3, "exclude": ["tea-1"], "explain": True},
        {"task": "similar", "request": "tea-2", "filter": {"in_stock": True}},
        {"task": "complement", "request": "tent-1", "user_id": "u3"},
    ]
    expected = helpers.predict(stocked, lines)
    assert_same([rank(line) for line in lines], expected)
    bad, *good = rank([SEARCH | {"filter": {"size": 1}}, *lines])
    assert_same(good, expected)
    assert "price (number)" in bad["error"]["message"] and "shares" in good[0]["results"][0]


def test_a_users_events_are_listed_oldest_first_to_a_token(client, shop):
    logged = [row for row in helpers.read_csv(shop / "events.csv") if row["user_id"] == "u3"]
    events = client.get("/v1/users/u3", headers=READER).json()["events"]
    times = [event["timestamp"] for event in events]
    assert {event["item_id"] for event in events} == {row["item_id"] for row in logged}
    assert times == sorted(times) and all(event["text"] for event in events)
    assert client.get("/v1/users/no%2Fone", headers=READER).json() == {
        "user_id": "no/one",
        "events": [],
    }
    assert client.get("/v1/users/u3").status_code == 401


def test_unitrec_is_served_too(unitrec_client, unitrec_run):
    line = {"history": ["Dome tent"], "candidates": ["Camping stove", "Wireless mouse"]}
    answer = unitrec_client.post("/v1/rank", json=line).json()
    assert_same([answer], helpers.predict(unitrec_run, [line]))
    assert unitrec_client.post("/v1/embeddings", json={"input": "a"}).status_code == 422
    assert unitrec_client.post("/v1/items", json={}, headers=WRITER).status_code == 403


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_openais_client_gets_embeddings(client, stocked, options):
    with httpx.Client(trust_env=False) as direct:
        theirs = openai.OpenAI(base_url=f"{client.base_url}/v1", api_key="-", http_client=direct)
        texts, ranker = ["Enamel mug", "thé vert"], rankjax.load(stocked)
        for model, task in [("any name", None), ("search", "search")]:
            answer = theirs.embeddings.create(input=texts, model=model, **options)
            vectors = [each.embedding for each in answer.data]
            np.testing.assert_allclose(vectors, ranker.encode(texts, task), atol=1e-6)
        with pytest.raises(openai.UnprocessableEntityError, match="token ids"):
            theirs.embeddings.create(input=[[1, 2]], model="item")


def test_writes_need_the_token_and_reach_other_processes_both_ways(client, stocked):
    def found():
        answer = client.post("/v1/rank", json=SEARCH | {"filter": {"price": 77}}).json()
        return list(helpers.scores_by_item(answer))

    other, update = rankjax.load(stocked), {"upsert": [{"item_id": 7, "text": "Mug", "price": 77}]}
    for headers in (
        {},
        READER,
        {"Authorization": "Bearer open"},
        {"Authorization": b"Bearer \xff"},
    ):
        assert client.post("/v1/items", json=update, headers=headers).status_code == 401
    assert found() == []
    stored = client.post("/v1/items", json=update, headers=WRITER).json()
    assert stored["items"] == client.get("/v1/about").json()["items"] and found() == ["7"]
    assert other.search(["mug"], filter={"price": 77})[0][0]["text"] == "Mug"
    other.update_items(remove=["7"])
    until(lambda: found() == [])


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("rank", b" " * (bodies.MAX_BYTES + 1), 413),
        ("rank", [b" " * 2**20] * 3, 413),
        ("rank", json.dumps([SEARCH | {"request": "a " * 500, "k": 1}] * 1900), 413),
        ("rank", json.dumps([SEARCH | {"k": 10_000}] * 6), 413),
        ("rank", json.dumps({"history": [], "candidates": ["a"] * 5001}), 413),
        ("rank", json.dumps(SEARCH | {"request": "a" * 20_001}), 413),
        ("rank", json.dumps(SEARCH)[:-1] + ', "x":' + "[" * 20 + "]" * 20 + "}", 422),
        ("rank", "[" * 100_000, 422),
        ("rank", "", 422),
        ("rank", b"\xff\xfe\xfd", 422),
        ("rank", "9" * 5000, 422),
        ("rank", json.dumps(SEARCH | {"request": "\ud83d"}), 422),
        ("rank", json.dumps(SEARCH | {"k": float("inf")}), 422),
        ("embeddings", json.dumps({"input": ["a"] * (bodies.MAX_TEXTS + 1)}), 413),
        ("embeddings", json.dumps({"input": "a", "dimensions": 3}), 422),
        ("items", json.dumps({"remove": ["a"] * (bodies.MAX_EDITS + 1)}), 413),
        ("items", json.dumps({"upserts": []}), 422),
        ("items", json.dumps({"upsert": [{"item_id": "a", "text": "\ud83d"}]}), 422),
        ("items", json.dumps({"upsert": [{"item_id": "tea-1"}, {"item_id": "", "price": 1}]}), 422),
        (
            "items",
            json.dumps({"upsert": [{"item_id": "tea-1"}, {"item_id": "a", "text": ""}]}),
            422,
        ),
        ("events", json.dumps({"events": [0] * (bodies.MAX_EVENTS + 1)}), 413),
        ("events", json.dumps([{"user_id": "u3", "item_id": "tea-1"}]), 422),
        ("nothing", "{}", 404),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_is_json_with_its_status(client, path, body, status):
    content = iter(body) if isinstance(body, list) else body
    response = client.post(f"/v1/{path}", content=content, headers=WRITER)
    assert (response.status_code, response.json()["error"]["code"]) == (status, status)


ODD = st.sampled_from(["tea-1", "search", "", " ", "\0", "\ud800", 10**400, 2**63, 1e308, "bm25"])
KEYS = st.sampled_from(["price", "brand", "tags", "lte", "task", "request", "item_id", "text", ""])
JSON = st.recursive(
    ODD | st.none() | st.booleans() | st.integers(-1, 3) | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
FIELDS = "task request k user_id history filter exclude explain signal".split()  # noqa: SIM905
COLUMNS = st.sampled_from(reading.COLUMNS)
OTHERS = ["input", "model", "encoding_format", "dimensions", "upsert", "remove"]


@pytest.mark.slow
def test_no_input_gives_a_500(stocked, tmp_path):

    @settings(max_examples=100, deadline=None, derandomize=True, database=None)
    @given(st.sampled_from(FIELDS), st.sampled_from(OTHERS), KEYS, COLUMNS, JSON)
    def check(field, other, key, column, value):
        for path, body in [
            ("rank", SEARCH | {field: value}),
            ("rank", SEARCH | {"filter": {key: value}}),
            ("embeddings", {"input": "a", other: value}),
            ("items", {other: value}),
            ("events", {"events": [{"user_id": "u3", "item_id": "tea-3", column: value}]}),
            ("items", {"upsert": [{"item_id": "tea-3", "text": "Tea", key: value}]}),
        ]:
            response = client.post(f"/v1/{path}", content=json.dumps(body), headers=WRITER)
            assert response.status_code in (200, 422), response.text
        rules = json.dumps({["filter", "blocked", "pinned"][len(field) % 3]: value})
        assert client.put("/v1/rules", content=rules, headers=WRITER).status_code in (200, 422)

    with serving(shutil.copytree(stocked, tmp_path / "run")) as client:
        check()


def test_waiting_requests_are_batched_and_a_full_queue_says_so(stocked, monkeypatch):
    monkeypatch.setattr(reads, "MAX_WAITING", 6)
    with serving(stocked) as client, concurrent.futures.ThreadPoolExecutor(6) as pool:
        real, batches, go_on = client.model.answer, [], threading.Event()
        client.model.answer = lambda lines, _: (
            batches.append(lines) or (go_on.wait(60) and real(lines))
        )
        calls = [pool.submit(client.post, "/v1/rank", json=SEARCH | {"k": 1})]
        until(lambda: batches)
        calls += [pool.submit(client.post, "/v1/rank", json=SEARCH | {"k": k}) for k in range(2, 7)]
        until(lambda: metric(client, "rankjax_waiting") == 6)
        full = client.post("/v1/rank", json=SEARCH)
        go_on.set()
        assert (full.status_code, full.headers["retry-after"]) == (503, "1")
        assert [len(call.result().json()["results"]) for call in calls] == [1, 2, 3, 4, 5, 6]
        assert list(map(len, batches)) == [1, 5] and metric(client, "rankjax_calls_total") == 7


def test_a_short_call_is_answered_in_the_middle_of_a_long_one(stocked, tmp_path):
    workdir = shutil.copytree(stocked, tmp_path / "run")
    lines = [SEARCH | {"id": number, "k": 1} for number in range(3 * work.SLICE)]
    with serving(workdir) as client, concurrent.futures.ThreadPoolExecutor() as pool:
        real, slices, go_on = client.model.answer, [], threading.Event()

        def answer(lines, predictor):
            if predictor:
                slices.append(len(lines))
                assert go_on.wait(60)
            return real(lines, predictor)

        client.model.answer = answer
        long = pool.submit(client.post, "/v1/rank", json=[*lines, {"task": "sing"}])
        until(lambda: slices)
        (best,) = client.post("/v1/rank", json=SEARCH | {"k": 1}).json()["results"]
        removal = {"remove": [best["item_id"]]}
        client.post("/v1/items", json=removal, headers=WRITER).raise_for_status()
        go_on.set()
        *answers, bad = long.result().json()
    assert [answer["id"] for answer in answers] == [line["id"] for line in lines]
    assert {answer["results"][0]["item_id"] for answer in answers} == {best["item_id"]}
    assert max(slices) <= work.SLICE and bad["error"]["code"] == 422


def test_the_schema_names_the_routes_and_their_fields(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {"/v1/rank", "/v1/embeddings", "/v1/items", "/health", "/metrics"} <= paths.keys()
    assert all(f'"{field}"' in json.dumps(paths["/v1/rank"]) for field in FIELDS)
    assert paths["/v1/items"]["post"]["security"] and client.get("/health").status_code == 200


@pytest.mark.parametrize("field", ["filter", "id"])
def test_what_is_nested_in_a_line_counts_as_work(field):
    few, many = ({"price": {"not": [*range(count)]}} for count in (3, 1000))
    short, long = work.of_lines([SEARCH | {field: few}, SEARCH | {field: many}])
    assert short <= work.SHORT < long
