"""The joint network on a planted log, without towers: text vectors are made up."""

import dataclasses

import jax
import numpy as np
import pytest

from rankcore.config.lexical import Keywords
from rankcore.data import tables
from rankcore.data.schema import Events, Items
from rankcore.data.tasks import Task
from rankcore.evaluation.queries import EvalSet
from rankcore.io import records
from rankcore.retrieval.base import SILENCE, Change, TrainingData
from rankcore.retrieval.requests import NO_HISTORY, History, Request
from rankcore.train import steps
from uia_jax.joint import calibration, training
from uia_jax.joint.batches import Batches
from uia_jax.joint.examples import Examples
from uia_jax.joint.mixing import Counts, Parts
from uia_jax.joint.moments import PastItems
from uia_jax.joint.settings import JointSettings, recommended_training
from uia_jax.joint.signal import Joint
from uia_jax.joint.wording import Wording

# Item n is of shelf n % 4 and, up to 24, for campers. The rest are for cooks. No text says so.
SHELVES, ITEMS = ("knife", "lamp", "pan", "stove"), 48
SETTINGS = JointSettings(width=16, layers=1, turns=4, negatives=16)
TRAIN = dataclasses.replace(recommended_training(), learning_rate=0.02, weight_decay=0.1)


def vectors(shelves):
    return (np.eye(8)[shelves] + 0.1).astype(np.float32)


def log(item, user, time, searched):
    """A search names the shelf of the item that it leads to."""
    item, user, time, searched = (np.array(each).ravel() for each in (item, user, time, searched))
    shelves = np.arange(ITEMS) % 4
    items = Items(
        tables.strings([f"p{n}" for n in range(ITEMS)]),
        tables.strings([SHELVES[n] for n in shelves]),
    )
    events = Events(
        item,
        np.where(searched, Task.SEARCH, -1),
        np.where(searched, ITEMS + item % 4, -1),
        user,
        time.astype(float),
        np.zeros(len(item), np.int8),
        tables.strings(SHELVES),
        tables.strings([str(n) for n in range(user.max() + 1)]),
    )

    def embed(asked):
        return vectors([SHELVES.index(text) for _, text in asked])

    return TrainingData(items, vectors(shelves), events, np.arange(len(item)), user, embed)


@pytest.fixture(scope="module")
def planted():
    """Each user's last order has two items that belong together: n and n + 1, for an even n."""
    rng, user = np.random.default_rng(0), np.arange(400)[:, None].repeat(6, 1)
    item = rng.integers(24, size=user.shape) + 24 * (user % 2)
    item[:, -1] = item[:, -2] ^ 1
    time = rng.random((400, 1)) * 100 + [0, 1, 2, 3, 4, 4]
    return Examples(SETTINGS, log(item, user, time, rng.random(user.shape) < 0.3))


@pytest.fixture(scope="module")
def joint(planted):
    objective = training.objective(planted, TRAIN, training.initial_params(planted, 0))
    stepper = steps.Stepper(objective.loss, TRAIN, 200, objective.constants, objective.groups)
    state = steps.fresh_state(objective.initial)
    for step in range(stepper.steps):
        state = stepper(state, objective.batch(step))[0]
    return Joint.of(planted, state.params)


def history(*items):
    return History.of([(item, time, -1, "") for time, item in enumerate(items)])


def search(shelf, past=NO_HISTORY):
    return Request(Task.SEARCH, SHELVES[shelf], history=past, vector=vectors([shelf])[0])


def chances(signal, *requests):
    size = len(signal.vectors)
    return np.array([each.score(np.arange(size)) for each in signal.propose(requests, 1)])


def test_two_kinds_of_user_get_different_items_for_one_query(joint):
    camper, cook, guest = chances(
        joint, search(0, history(1, 6, 11)), search(0, history(25, 30, 35)), search(0)
    )
    assert camper[0:24:4].sum() > 0.9 and cook[24::4].sum() > 0.9
    assert 0.3 < guest[0:24:4].sum() < 0.7 and guest[::4].sum() > 0.9


def test_it_recommends_and_completes_an_order_but_is_silent_on_what_it_never_saw(joint):
    (cook,) = chances(joint, Request(Task.RECOMMEND, "", history=history(25, 30)))
    assert cook[24:].sum() > 0.9 and cook.sum() == pytest.approx(1)
    anchored = [Request(Task.COMPLEMENT, "", (item,)) for item in range(ITEMS)]
    assert (chances(joint, *anchored).argmax(1) == np.arange(ITEMS) ^ 1).mean() > 0.9
    assert list(joint.propose([Request(Task.SIMILAR, "", (0,))], 5)) == [SILENCE]


def test_an_answer_is_the_same_alone_in_a_crowd_filtered_and_stored(joint, tmp_path):
    asked = search(1, history(*range(9)))
    crowd = [search(2), Request(Task.RECOMMEND, ""), *[search(3, history(30))] * 40, asked]
    records.save(tmp_path, joint)
    (alone,) = chances(joint, asked)
    np.testing.assert_allclose(chances(records.load(tmp_path, Joint), *crowd)[-1], alone, 1e-3)
    filtered = asked._replace(barred=np.array([13]), allowed=np.arange(ITEMS) % 3 == 1)
    (found,) = joint.propose([filtered], ITEMS)
    assert sorted(found.rows) == [row for row in range(1, ITEMS, 3) if row != 13]
    np.testing.assert_allclose(found.scores, np.sort(alone[found.rows])[::-1], 1e-5)


def test_a_new_item_is_found_by_its_text_and_can_be_in_a_history(joint, planted):
    old = planted.data.items
    items = Items(
        tables.strings([*old.ids.to_pylist(), "new"]),
        tables.strings([*old.texts.to_pylist(), "lamp"]),
    )
    later = joint.update(Change(np.array([ITEMS]), vectors([1]), items))
    lamps, pans, owner = chances(later, search(1), search(2), search(2, history(ITEMS)))
    assert lamps[ITEMS] > 0.02 > 10 * pans[ITEMS] and owner[2::4].sum() > 0.9


def test_an_items_relevance_averages_out_over_the_queries(joint):
    """Each item fits one of four equally common queries, which makes it four times as likely."""
    relevance = joint.parts(Task.SEARCH, [search(shelf) for shelf in range(4)]).relevance
    for shelf in range(4):
        assert np.ptp(relevance[shelf, shelf::4]) < 0.2
    unchecked = dataclasses.replace(joint, excess=np.zeros(ITEMS, np.float32))
    noisy = unchecked.parts(Task.SEARCH, [search(0)]).relevance[0, ::4]
    assert np.ptp(noisy) > 2 * np.ptp(relevance[0, ::4])


def test_held_out_searches_decide_how_much_the_user_counts(joint):
    rng = np.random.default_rng(0)
    pasts, wanted = rng.integers(24, size=(300, 3)), rng.integers(24, size=300)
    asked = [search(item % 4, history(*past)) for item, past in zip(wanted, pasts, strict=True)]

    def fitted(answers):
        held_out = EvalSet(1, Task.SEARCH, [""] * 300, asked, [], list(answers[:, None]))
        return calibration.calibrated(joint, [held_out])

    loyal, fickle, contrary = map(fitted, (wanted, wanted + 24 * (np.arange(300) % 2), wanted + 24))
    camper = search(0, history(1, 6, 11))
    assert chances(loyal, camper)[0, 0:24:4].sum() > 0.9
    assert 0.35 < chances(fickle, camper)[0, 0:24:4].sum() < 0.65
    assert Parts(*contrary.mixes["search"]).preference == 0 == min(contrary.mixes["search"])
    assert fickle.mixes["recommend"] == joint.mixes["recommend"]
    assert joint.mixing_like(fickle).mixes == fickle.mixes


def had(*items):
    return PastItems(np.arange(len(items)), np.array(items), np.ones((len(items), 4), np.float32))


def test_wording_is_a_cosine_of_shared_rare_words_and_follows_an_update():
    texts = ["Acme zip tents", "acme ZIP tent", "Acme lamp", "Kettle", *["Sale"] * 60]
    wording = Wording.fit(tables.strings([f"{text} sale" for text in texts]), Keywords())
    tent, kettle = wording.likeness(had(0, 3), 2)
    acme, pair = np.log1p(64 / 3), np.log1p(64 / 2)
    assert tent[:3] == pytest.approx([1, 1, acme / np.sqrt(acme**2 + 2 * pair**2)])
    assert not tent[3:].any() and not kettle.any()
    assert not Wording.fit(tables.strings(["Tent", ""]), Keywords()).likeness(had(0, 1), 2).any()
    texts = tables.strings([texts[0], "Spoon", *texts[2:], "Tent zip by Acme, new"])
    later = wording.update(Change(np.array([1, 64]), None, Items(texts, texts)))
    for each in (later, later.settled()):
        assert each.likeness(had(64), 1)[0, [0, 1, 64]] == pytest.approx([1, 0, 1])


@pytest.mark.parametrize("tasks", [("search", "recommend"), ("search",)])
def test_successors_are_what_the_same_user_chose_later_in_a_task_that_is_learnt(tasks):
    data = log([0, 1, 2, 3, 4], [0, 0, 0, 1, 1], [0, 1, 2, 3, 4], [False, False, True, False, True])
    counts = Counts.of(Examples(dataclasses.replace(SETTINGS, tasks=tasks), data))
    first, last = counts.of_histories(had(0, 2), 2)[1]
    assert np.flatnonzero(first).tolist() == [1, 2][-len(tasks) :] and not last.any()


@pytest.mark.parametrize("clock", [False, True])
def test_no_count_betrays_the_event_that_is_predicted(clock):
    """Every item sells once, so any difference between a target and the others would be a leak."""
    user = np.arange(ITEMS) // 2
    time = np.arange(ITEMS) if clock else np.arange(ITEMS) % 2
    examples = Examples(SETTINGS, log(np.arange(ITEMS), user, time, [True] * ITEMS))
    (batch,) = Batches(examples, 1024, 0)(0)
    real = batch.targets.values > 0
    question, column = batch.targets.rows[real], batch.targets.columns[real]
    assert sorted(set(batch.candidates[column])) == list(range(ITEMS))
    levels = examples.popularity.levels[:, batch.periods[question], batch.candidates[column]]
    assert levels + batch.own_popularity[real] == pytest.approx(np.log(0.5), abs=1e-6)
    searches = question >= batch.runs.size
    query = batch.requests.queries[question[searches] - batch.runs.size]
    clicks = batch.matches[-2:, query, column[searches]].T
    assert clicks.min() > 0.5
    assert clicks + batch.own_matches[real][searches, -2:] == pytest.approx(0, abs=1e-6)
    had = batch.habits.values[:, 0] > 0
    wanted = dict(zip(question.tolist(), batch.candidates[column].tolist(), strict=True))
    before = [wanted[row] - 1 for row in batch.habits.rows[had].tolist()]
    assert batch.candidates[batch.habits.columns[had]].tolist() == before and before


def test_a_batch_with_too_many_habits_keeps_its_shape_and_the_strongest():
    data = log(np.arange(ITEMS), np.arange(ITEMS) // 12, np.arange(ITEMS), [False] * ITEMS)
    batches = Batches(Examples(SETTINGS, data), 1024, 0)
    every = np.sort(batches(0)[0].habits.values[:, 2])
    batches.sizes["habits"] = 16
    assert np.count_nonzero(every) > 16
    assert np.sort(batches(0)[0].habits.values[:, 2]).tolist() == every[-16:].tolist()


@pytest.mark.parametrize(("size", "borrows"), [(2, True), (12, False)])
def test_a_refit_keeps_the_earlier_shapes_unless_its_batches_outgrow_them(size, borrows):
    def orders(items):
        lines = np.arange(60 * items)
        return log(lines % ITEMS, lines // (3 * items), lines // items, [False] * len(lines))

    def shapes(examples, **more):
        initial = training.initial_params(examples, 0)
        return jax.tree.map(np.shape, training.objective(examples, TRAIN, initial, **more).batch(0))

    earlier, later = Examples(SETTINGS, orders(3)), Examples(SETTINGS, orders(size))
    assert shapes(later) != shapes(earlier)
    assert shapes(later, earlier=earlier) == shapes(earlier if borrows else later)
