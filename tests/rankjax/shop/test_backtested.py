"""The signals that learn from earlier stretches of the log."""

import dataclasses

import numpy as np
import pytest

from rankcore.data import tables
from rankcore.data.schema import Events, Items
from rankcore.data.tasks import Task
from rankcore.io import records
from rankcore.retrieval.base import TrainingData
from rankcore.retrieval.requests import History, Request
from rankcore.run.workdir import Workdir
from rankjax.shop.signals.backtested import basket_model, next_order_model, pasts
from rankjax.shop.signals.backtested.fitting import Recipe
from rankjax.shop.signals.backtested.network import Examples, Size
from rankjax.shop.signals.backtested.next_order_model import NextOrderModel
from rankjax.shop.signals.table import KINDS
from rankjax.shop.stage import Stage

SIZE = 200


def training_data(visits):
    """From (user, items) visits, a time apart. The items' texts say nothing."""
    lines = [(user, time, item) for time, (user, items) in enumerate(visits) for item in items]
    user, time, item = np.array(lines).T
    none, users = np.full(len(item), -1), tables.strings(map(str, range(user.max() + 1)))
    events = Events(item, none, none, user, time * 1.0, 0 * item, tables.strings([]), users, time)
    items = Items(tables.strings(map(str, range(SIZE))), tables.strings(["text"] * SIZE))
    return TrainingData(
        items, np.eye(SIZE, dtype=np.float32), events, np.arange(len(item)), user, None
    )


@pytest.fixture
def stage(tmp_path):
    return Stage(None, Workdir(tmp_path / "run"), None, None)


@pytest.fixture(autouse=True)
def no_study(monkeypatch):
    monkeypatch.setattr(Stage, "key", None)


def trained(stage, *backtests):
    """Return the network that a recipe makes of these backtests."""
    recipe = Recipe(
        "it",
        (1, 2),
        lambda _: backtests,
        lambda _: lambda network: network,
        Size(128, 1800),
        (3, 5000),
    )
    return fitted(recipe, None, stage)


def fitted(recipe, data, stage):
    trainer = recipe.count(data, refits=stage.earlier is not None)
    return trainer and trainer(stage)


def named(features):
    return {f"feature {at}": each for at, each in enumerate(np.moveaxis(features, -1, 0))}


def best(signal, requests):
    return np.array([proposal.rows[0] for proposal in signal.propose(requests, 1)])


def test_a_backtest_knows_nothing_of_what_it_foretells():
    found = list(pasts.backtests(training_data([(0, [time % SIZE]) for time in range(1000)])))
    assert [len(past.visits) for past, _ in found] == [899, 799, 699, 599, 499]
    assert sum(len(later) for _, later in found) == 501
    for past, later in found:
        assert past.visits.times.max() == past.data.histories.times.max() < later.times.min()
        assert past.ages[[-1, -101]] == pytest.approx([0, 0.1], abs=2e-3)


def test_the_network_learns_what_no_sum_of_curves_can(stage):
    features = np.random.default_rng(0).random((3000, 8, 3), np.float32)
    wanted = np.where(features[..., 0] > 0.5, features[..., 1], features[..., 2]).argmax(1)
    examples = Examples(named(features[:2500]), np.eye(8)[wanted[:2500]])
    assert trained(stage, Examples(examples.features, 0 * examples.gains)) is None
    backwards = dict(reversed(named(features[2500:]).items()))
    shares = trained(stage, examples)(backwards | {"added since": features[2500:, :, 0]})
    assert np.mean(shares.argmax(1) == wanted[2500:]) > 0.7
    np.testing.assert_allclose(shares.sum(1), 1, rtol=1e-5)


def test_a_time_when_the_shop_had_two_items_spoils_no_later_backtest(stage):
    features = np.random.default_rng(0).random((700, 8, 2), np.float32)
    wanted = features[..., 0].argmax(1)
    early = Examples(named(features[:2, :1]), np.ones((2, 1)))
    network = trained(stage, Examples(named(features), np.eye(8)[wanted]), early)
    assert np.mean(network(named(features)).argmax(1) == wanted) > 0.8


def test_a_refit_adds_the_latest_backtests_to_what_the_network_has_learnt(stage):
    features = np.random.default_rng(0).random((700, 8, 2), np.float32)
    first, second = (np.eye(8)[features[..., at].argmax(1)] for at in (0, 1))
    before = trained(stage, Examples(named(features), first))(named(features))
    refit = dataclasses.replace(stage, earlier=stage)
    np.testing.assert_array_equal(trained(refit)(named(features)), before)
    after = trained(refit, *[Examples(named(features), second)] * 3, None)(named(features))
    assert (after * second).sum() > 1.5 * (before * second).sum()


def test_the_basket_model_passes_over_what_is_no_longer_sold(stage):
    """Every 100 orders, one more item's partner gives way to another for good."""
    rng, visits = np.random.default_rng(0), []
    for time in range(6000):
        item = rng.integers(60)
        visits.append((-1, [item, item + (120 if item < time / 100 else 60)]))
    found, asked = (
        training_data(visits),
        [Request(Task.COMPLEMENT, "", (item,)) for item in range(40, 52)],
    )
    current = np.arange(40, 52) + 120
    assert np.mean(best(KINDS["bought_together"].fit(found), asked) == current) < 0.6
    assert (best(fitted(basket_model.RECIPE, found, stage), asked) == current).all()


def test_the_next_order_model_follows_each_users_rhythm_and_is_stored(stage, tmp_path):
    """Each user takes turns with two items of their own."""
    rng = np.random.default_rng(0)
    own = np.array([rng.choice(SIZE, 2, replace=False) for _ in range(150)])
    found = training_data(
        [(user, [own[user, turn % 2]]) for turn in range(12) for user in range(150)]
    )
    histories = [found.histories.before(user, np.inf, 99) for user in range(150)]
    asked = [Request(Task.RECOMMEND, "", history=history) for history in histories]
    assert (best(KINDS["buy_again"].fit(found), asked) == own[:, 1]).all()
    records.save(tmp_path, fitted(next_order_model.RECIPE, found, stage))
    model = records.load(tmp_path, NextOrderModel)
    assert np.mean(best(model, asked) == own[:, 0]) > 0.95

    whole, rest = model.propose([asked[0], asked[0]._replace(barred=own[0])], 5)
    assert not np.isin(rest.rows, own[0]).any() and (whole.score(rest.rows) == rest.scores).all()
    added = Request(Task.RECOMMEND, "", history=History.of([(SIZE, 1e9, -1, "")]))
    with_added, stranger = model.propose([added, Request(Task.RECOMMEND, "")], 5)
    assert np.isfinite(with_added.scores).all() and len(with_added.rows) > len(stranger.rows)


@pytest.mark.parametrize("kind", [basket_model, next_order_model])
@pytest.mark.parametrize("times", [1.0, 0.0, np.nan], ids=["short", "all at once", "untimed"])
def test_a_log_that_is_too_poor_to_learn_from_gives_no_signal(kind, times, stage):
    found = training_data([(n % 3, [n % 5, 5 + n % 2]) for n in range(30)])
    events = dataclasses.replace(found.events, time=found.events.time * times)
    assert fitted(kind.RECIPE, dataclasses.replace(found, events=events), stage) is None
