"""The four readers and the sampling of negatives."""

import shutil

import numpy as np
import pytest

from rankcore.errors import UserError
from rankjax import settings
from tests import fixtures, helpers
from unitrec_jax.data.readers import READERS, engage, mind
from unitrec_jax.train.sampling import Examples


def read(name, path, **changes):
    config = settings.load(f"unitrec_{name}", {"data.path": path, **changes})
    return config, READERS[config.data.format].read(config.data)


def described(corpus, split):
    """Each impression's history, candidates and clicks, as texts."""
    rows = getattr(corpus, split)
    return [
        tuple(
            [corpus.text(e) for e in entries]
            for entries in (rows.histories[n], rows.candidates(n), rows.clicked(n))
        )
        for n in range(len(rows))
    ]


def test_mind_cleaning_splits_and_awkward_impressions(tmp_path):
    _, corpus = read("news", fixtures.write_mind(tmp_path))
    assert corpus.text(0) == '"Quiet" streets return, says mayor'
    assert corpus.valid.names.to_pylist() == ["97", "98", "99", "100"]
    assert (len(corpus.train), len(corpus.test), len(corpus.unlabelled)) == (95, 3, 1)
    assert described(corpus, "train")[1][0] == []
    assert corpus.dropped == {
        "mentions of an unknown article": 1,
        "train impressions without a negative": 1,
    }
    assert mind.clean(" ;Hello . , ") == "Hello"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: [["All articles", *[""] * 7], *rows], None),
        (lambda rows: [[*row, ""] for row in rows], None),
        (lambda rows: [row[::-1] for row in rows], "line 1: the columns must be"),
        (lambda rows: [row[:3] + row[4:] for row in rows], "line 1: the columns must be"),
        (
            lambda rows: [[*row[:3], "Two\nlines", *row[4:]] for row in rows],
            "line 2: .* line break",
        ),
        (lambda rows: [[row[1], row[0], *row[2:]] for row in rows], "first column"),
    ],
    ids=["caption", "trailing tab", "reversed", "no title", "line break", "id second"],
)
def test_mind_articles_in_another_shape_are_read_alike_or_refused(tmp_path, change, message):
    clean = read("news", fixtures.write_mind(tmp_path))[1]
    shutil.rmtree(tmp_path / "test")
    for path in tmp_path.glob("*/news.tsv"):
        rows = change([line.split("\t") for line in path.read_text().splitlines()])
        path.write_text("".join("\t".join(row) + "\n" for row in rows))
    if message:
        with pytest.raises(UserError, match=message):
            read("news", tmp_path)
    else:
        found = read("news", tmp_path)[1]
        assert len(found.entries) == len(clean.entries)
        assert described(found, "test") == described(clean, "test")


def test_mind_zips_equal_folders(tmp_path):
    folders = fixtures.write_mind(tmp_path / "folders")
    for part in ("train", "dev"):
        shutil.make_archive(tmp_path / f"zips/MINDlarge_{part}", "zip", folders / part)
    assert described(read("news", tmp_path / "zips")[1], "train") == described(
        read("news", folders)[1], "train"
    )
    (tmp_path / "zips/MINDlarge_dev.zip").write_bytes(b"PK")
    with pytest.raises(UserError, match="truncated"):
        read("news", tmp_path / "zips")


@pytest.mark.parametrize("epochs", [1, 2])
def test_mind_negatives_are_fresh_slices_and_shuffled_only_when_short(tmp_path, epochs):
    config, corpus = read(
        "news", fixtures.write_mind(tmp_path), **{"negatives": 2, "train.epochs": epochs}
    )
    drawn = [Examples(corpus, config).candidates(click, 0)[1].tolist() for click in (0, 1)]
    assert [each[0] for each in drawn] == [2, 5]
    others = drawn[0][1:] + drawn[1][1:]
    assert sorted(others) == [3, 4, 6, 7] and (others == [3, 4, 6, 7]) == (epochs == 1)


def test_quotes(tmp_path):
    _, corpus = read("quote", fixtures.write_quotes(tmp_path))
    assert (len(corpus.train), corpus.valid.names.to_pylist()) == (16, ["8", "18"])
    quotes = ["Less is more", "Time is money", "Know thyself"]
    assert described(corpus, "test")[0] == (["first 9", "second 9"], quotes, ["Time is money"])


def test_engage_threads(tmp_path):
    _, corpus = read("engage", fixtures.write_engage(tmp_path))
    pool = ["Root one / Reply one", "Root three"]
    assert described(corpus, "train") == [
        (["Root one"], pool, pool[:1]),
        (["Root one / Reply one"], pool, pool[1:]),
    ]
    pool = ["test c4", "test c5"]
    assert described(corpus, "test") == [
        (["Root one", "Root one / Reply one / Deep"], pool, pool[:1]),
        (["Root one / Deep / Deeper"], pool, pool),
    ]
    assert corpus.dropped == {"repeated messages": 1, "messages that are empty or have no root": 3}


def test_engage_cleaning():
    assert (
        engage.clean(" A&amp;B &lt;3 ^^up -- __x__ # # ## hm..... ")
        == "A and B <3 ^up - _x_ # hm..."
    )
    assert engage.clean("See Https://a.b/c, more to come", has_links=True) == "See URL more URLe"


@pytest.mark.parametrize("given", [False, True])
def test_own_histories_hold_only_earlier_events(tmp_path, given):
    helpers.write_csv(tmp_path / "items.csv", [{"item_id": n, "text": f"i{n}"} for n in range(9)])
    events = [
        (4, 40, "test"),
        (0, 10, "train"),
        (1, 20, "valid"),
        (2, 20, "train"),
        (3, 30, "train"),
    ]
    rows = [
        {"user_id": "u", "item_id": i, "timestamp": t} | ({"split": s} if given else {})
        for i, t, s in events
    ]
    helpers.write_csv(tmp_path / "events.csv", rows)
    _, corpus = read("custom", tmp_path, **{"data.candidates": 3})
    found = {
        split: [(h, clicks) for h, _, clicks in described(corpus, split)]
        for split in ("train", "valid", "test")
    }
    assert found["test"] == [(["i0", "i1", "i2", "i3"], ["i4"])]
    if given:
        assert found["train"] == [(["i0"], ["i2"]), (["i0", "i2"], ["i3"])]
    else:
        assert found["train"] == [(["i0"], ["i1"]), (["i0"], ["i2"])]
        assert found["valid"] == [(["i0", "i1", "i2"], ["i3"])]
    assert (np.delete(corpus.test.candidates(0), corpus.test.positives[0]) > 4).all()


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("news", fixtures.write_mind),
        ("quote", fixtures.write_quotes),
        ("engage", fixtures.write_engage),
    ],
)
@pytest.mark.slow
def test_each_paper_config_trains_and_evaluates(name, write, bart_folder, tmp_path):
    small = {
        "data.path": write(tmp_path),
        "model.backbone": bart_folder,
        "train.max_steps": 2,
        "train.batch_size": 2,
    }
    helpers.ok(f"--config=unitrec_{name}", *helpers.flags(small), f"--workdir={tmp_path}/run")
    found = helpers.read_json(tmp_path / "run/metrics.json")["test"]["recommend"]
    assert (
        set(found) == {"auc", "mrr", "ndcg@5", "ndcg@10", "hr@1", "hr@5", "hr@10"}
        and found["hr@10"] == 1
    )
    if name == "news":
        line = {"history": [fixtures.TITLES[2]], "candidates": fixtures.TITLES[3:6]}
        ranks = (
            np.argsort(np.argsort(helpers.predict(tmp_path / "run", [line])[0]["score"])[::-1]) + 1
        )
        assert (tmp_path / "run/prediction.txt").read_text() == f"1 [{','.join(map(str, ranks))}]\n"
