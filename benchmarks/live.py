"""A shop that hears of events: what it gains, how many it takes, and what stalls its searches.

    python -m benchmarks.live --workdir=DIR --later=orders.csv.gz --since=2011-11-09
        [--only=replay,intake,stalls] [--store=URL] [--events=1000000] [--every=1] [--calls=PATTERN]

The workdir was trained on Online Retail's lines before `--since`, and `--later` has those after.
Each part serves a copy on loopback, and the clients share the machine with the server. With
`--store`, run one part at a time, on an empty database.
"""

import argparse
import asyncio
import collections
import itertools
import json
import random
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.serving import Post, Server, connection, served
from rankcore.evaluation import metrics
from rankcore.evaluation.comparison import Comparison

Line = dict[str, str]
RATE, SECONDS = 1000, 10  # Events a second, and the length of each measurement beside them.
READS, PAUSE = ("rank", "embeddings"), 0.005  # Seconds between two searches beside a heavy call.


def _lines(path: str) -> list[Line]:
    names = pyarrow.csv.open_csv(path).schema.names
    options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    return pyarrow.csv.read_csv(path, convert_options=options).sort_by("InvoiceDate").to_pylist()


def _ndcg(found: list[str], wanted: set[str]) -> float:
    return metrics.ndcg(metrics.ranks_of(np.array([*wanted]), np.array(found, str)), 10)


async def replay(server: Server, earlier: list[Line], later: list[Line], options: Any) -> None:
    """Ask before each order of a customer, and then send it. The deaf model is asked first."""
    orders = collections.defaultdict(list)
    for line in later:
        orders[line["InvoiceNo"]].append(line)
    had, returned = (collections.defaultdict[str, set[str]](set) for _ in range(2))

    def note(lines: list[Line]) -> None:
        for line in lines:
            (had if int(line["Quantity"]) > 0 else returned)[line["CustomerID"]].add(
                line["StockCode"]
            )

    async with connection(server.port) as post:

        async def ask(user: str) -> list[list[str]]:
            lines = [{"task": "recommend", "user_id": user, "repeats": r} for r in (True, False)]
            return [
                [hit["item_id"] for hit in each["results"]] for each in await post("rank", lines)
            ]

        note(earlier)
        customers = sorted({line["CustomerID"] for line in later} - {""})
        deaf = {user: await ask(user) for user in customers[:: options.every]}
        scores, stale = collections.defaultdict(list), np.zeros(2, int)
        for lines in orders.values():
            user = lines[0]["CustomerID"]
            if user in deaf and (
                wanted := {x["StockCode"] for x in lines if int(x["Quantity"]) > 0}
            ):
                both, owned = (deaf[user], await ask(user)), had[user] - returned[user]
                scores[user].append([_ndcg(found, wanted) for found, _ in both])
                stale += [bool(owned & {*new}) for _, new in both]
            await post("events", {"events": lines})
            note(lines)
    each_order = np.concatenate(list(scores.values()))
    each_user = np.array([np.mean(each, axis=0) for each in scores.values()])
    for name, values in [("orders", each_order), ("customers", each_user)]:
        found, (before, after) = Comparison.of(*values.T), values.mean(0)
        print(
            f"nDCG@10 over {found.queries:,} {name}: {before:.4f} deaf, {after:.4f} live "
            f"(standard error of the gain {found.error:.4f})"
        )
    print(
        f"Orders before which something bought was offered as new: {stale[0]} deaf, {stale[1]} live"
    )


def _traffic(later: list[Line]) -> Iterator[dict[str, Any]]:
    """Repeat the lines for ever, as those of ever new orders and customers."""
    for turn in itertools.count():
        for number, line in enumerate(later):
            user = line["CustomerID"] + f"-{turn}" * bool(turn and line["CustomerID"])
            own = {"InvoiceNo": f"{line['InvoiceNo']}-{turn}", "CustomerID": user}
            yield line | own | {"InvoiceDate": "", "event_id": f"{turn}-{number}"}


def _reads(later: list[Line]) -> dict[str, list[dict[str, Any]]]:
    some = random.Random(0).sample([line for line in later if line["CustomerID"]], 200)
    return {
        "search": [{"task": "search", "request": x["Description"].lower()[:20]} for x in some],
        "recommend": [{"task": "recommend", "user_id": line["CustomerID"]} for line in some],
    }


async def _timed(post: Post, lines: dict[str, list[Any]], seconds: float) -> dict[str, np.ndarray]:
    """Ask the kinds of line in turn, one at a time, and return each kind's milliseconds."""
    times, end = collections.defaultdict(list), time.monotonic() + seconds
    for number in itertools.count():
        for kind, each in lines.items():
            start = time.monotonic()
            await post("rank", each[number % len(each)])
            times[kind].append(1e3 * (time.monotonic() - start))
        if time.monotonic() > end:
            break
    return {kind: np.array(each) for kind, each in times.items()}


async def intake(server: Server, _: list[Line], later: list[Line], options: Any) -> None:
    events, reads, sent, count = _traffic(later), _reads(later), 0, options.events

    async def write(size: int, rate: float) -> None:
        nonlocal sent
        async with connection(server.port) as post:
            start = time.monotonic()
            for call in itertools.count(1):
                await post("events", {"events": list(itertools.islice(events, size))})
                sent += size
                await asyncio.sleep(start + call * size / rate - time.monotonic())

    async with connection(server.port) as post:
        await _timed(post, reads, 2)
        for size, writers in [(0, 0), (100, 1), (10, 8), (1, 64)]:
            tasks = [asyncio.create_task(write(size, RATE / writers)) for _ in range(writers)]
            before, start = sent, time.monotonic()
            times = await _timed(post, reads, SECONDS)
            rate = (sent - before) / (time.monotonic() - start)
            medians = ", ".join(f"{kind} {np.median(each):.1f} ms" for kind, each in times.items())
            print(f"Beside {rate:,.0f} events a second, {size} a call: {medians}", flush=True)
            for task in tasks:
                task.cancel()
        sizes, start = [], time.monotonic()
        for _tenth in range(10):
            for _call in range(count // 10_000):
                await post("events", {"events": list(itertools.islice(events, 1000))})
            sizes.append(f"{server.process.memory_info().rss / 1e6:.0f}")
        print(f"{count:,} events, 1,000 a call: {count / (time.monotonic() - start):,.0f} a second")
        print(f"The server's MB after each tenth: {', '.join(sizes)}")


def _heavy_calls(later: list[Line]) -> dict[str, tuple[Any, ...]]:
    """Return for each route the calls that are as heavy as its limits allow."""
    users, lines = _reads(later)["recommend"], later[:10_000]
    items, long = [line["StockCode"] for line in lines], "red heart lantern " * 50
    words = " ".join(dict.fromkeys(" ".join(line["Description"] for line in lines).split()))
    search, explained = {"task": "search", "request": "red"}, {"explain": True}
    basket = {"task": "complement", "request": [*dict.fromkeys(items)][:1000]}
    ranked = {
        "1,200 explained recommendations": [user | explained for user in users] * 6,
        "every item, explained": [users[0] | explained | {"k": 10_000}] * 4,
        "5,000 short searches": [search] * 5000,
        "long queries": [search | {"request": words[:20_000]}] * 90,
        "long queries, misspelt": [search | {"request": words[:-20_000:-1]}] * 90,
        "histories of 10,000": [{"task": "recommend", "history": items}] * 20,
        "baskets of 1,000": [basket | explained] * 150,
        "5,000 candidates": users[0] | explained | {"candidates": items[:5000]},
        "filters of 10,000 values": [search | {"filter": {"price": [*range(10_000)]}}] * 30,
        "a body of 200,000 objects": search | {"id": {"in": [{"a": 0}] * 200_000}},
    }
    new = [{"item_id": f"new {n}", "text": f"lantern {n}"} for n in range(10_000)]
    pinned = {f"query {n}": items[n : n + 100] for n in range(2000)}
    return {name: ("rank", body) for name, body in ranked.items()} | {
        "2,048 texts to embed": ("embeddings", {"input": [f"{n} {long}" for n in range(2048)]}),
        "10,000 events": ("events", {"events": [x | {"Description": ""} for x in lines]}),
        "rules of 200,000 ids": ("rules", {"pinned": pinned}, "PUT"),
        "an erasure": (f"users/{users[-1]['user_id']}", None, "DELETE"),
        "10,000 new items": ("items", {"upsert": new}),
    }


async def stalls(server: Server, _: list[Line], later: list[Line], options: Any) -> None:
    """Time searches beside each heavy call, which is repeated for a while and then finished."""
    searches, worst = {"search": _reads(later)["search"]}, 0.0

    async def beside(route: str, value: Any, method: str = "POST") -> np.ndarray:
        body, end, times = json.dumps(value).encode(), time.monotonic() + SECONDS / 3, []
        async with connection(server.port) as heavy:
            while time.monotonic() < end:
                call = asyncio.ensure_future(heavy(route, body, method))
                for line in itertools.cycle(searches["search"]):
                    times += [*(await _timed(post, {"search": [line]}, 0))["search"]]
                    # Only a call that reads stops when its caller hangs up.
                    if call.done() or (route in READS and time.monotonic() > end):
                        break
                    await asyncio.sleep(PAUSE)
                call.result() if call.done() else call.cancel()
        return np.array(times)

    async with connection(server.port) as post:
        await _timed(post, searches, 1)
        usual = np.median((await _timed(post, searches, 2))["search"])
        print(f"A search's usual time: {usual:.1f} ms")
        for name, call in _heavy_calls(later).items():
            if re.search(options.calls, name):
                median, slowest = np.percentile(await beside(*call), [50, 100])
                print(f"Beside {name}: median {median:.0f} ms, slowest {slowest:.0f}", flush=True)
                worst = max(worst, slowest)
                await asyncio.sleep(0.5)
    print(f"The slowest search took {worst / usual:.1f} times the usual time.")


def main() -> None:
    parts = {part.__name__: part for part in (replay, intake, stalls)}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("workdir", "later", "since"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(parts))
    parser.add_argument("--store")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--every", type=int, default=1, help="Asks for one in so many customers.")
    parser.add_argument("--calls", default="", help="A pattern for the names of the heavy calls.")
    options = parser.parse_args()
    lines, flags = _lines(options.later), [f"--store={options.store}"] * bool(options.store)
    first = next(at for at, line in enumerate(lines) if line["InvoiceDate"] >= options.since)
    for name in options.only:
        with (
            tempfile.TemporaryDirectory() as folder,
            served(shutil.copytree(options.workdir, f"{folder}/run"), *flags) as server,
        ):
            asyncio.run(parts[name](server, lines[:first], lines[first:], options))


if __name__ == "__main__":
    main()
