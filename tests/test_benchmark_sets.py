"""The benchmark sets are rebuilt as they were measured."""

import gzip
import json

import pytest

from benchmarks import datasets


def test_films_chains_the_likes_of_viewers_with_ten_at_distinct_times(tmp_path):
    ratings = [f"1::{n:02}::{6 if n == 5 else 7}::{100 - n}" for n in range(11)]
    ratings += [f"2::{n:02}::9::{n}" for n in range(9)]
    ratings += [f"3::{n:02}::9::{max(n, 1)}" for n in range(12)]
    movies = [f"{n:02}::Film {n}::{'Drama|War' if n else ''}" for n in range(12)]
    (tmp_path / "ratings.dat").write_text("\n".join(ratings))
    (tmp_path / "movies.dat").write_text("\n".join(movies))
    datasets.films(tmp_path, tmp_path)
    items, events = ((tmp_path / f"{n}.csv").read_text().splitlines() for n in ("items", "events"))
    assert (len(items), items[1:3]) == (11, ["00,Film 0", '01,"Film 1 Drama, War"'])
    assert (len(events), events[5]) == (10, "similar,06,04,1,96,train")
    assert events[-2:] == ["similar,02,01,1,99,valid", "similar,01,00,1,100,test"]


@pytest.mark.slow
def test_retail_gives_the_measured_requests_up_to_the_item_drawn_from_an_order(reference, tmp_path):
    datasets.retail(reference / "data/retail/orders.csv.gz", tmp_path)
    ours = json.loads((tmp_path / "requests.json").read_text())["tasks"]
    theirs = json.loads(gzip.decompress((reference / "data/retail/requests.json.gz").read_bytes()))

    def orders(task):
        pairs = zip(task["requests"], task["relevant"], strict=True)
        return sorted(sorted([line["request"], *others]) for line, others in pairs)

    assert orders(ours.pop("together")) == orders(theirs["tasks"]["together"])
    for name in ("next order", "new to the customer"):
        assert ours[name] == {key: theirs["tasks"][name][key] for key in ("requests", "relevant")}
