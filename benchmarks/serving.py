"""Times the HTTP server beside the Python call, under load, and while it takes updates.

    python -m benchmarks.serving --workdir=DIR [--only=latency,updates,soak] [--requests=100000]

It serves a copy of a finished UIA run on loopback, and asks that run's own search queries. The
clients share the machine with the server.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import psutil

import rankjax
from benchmarks.meters import timed
from rankcore.data.dataset import Dataset
from rankcore.io import records
from rankcore.run import preparation
from rankcore.run.workdir import Workdir
from rankcore.runtime import allocator

CLIENTS, ROUNDS, PER_ROUND = 32, 5, 100
TOKEN = secrets.token_hex()
SOAK_SECONDS = 3600  # At most.

Post = Callable[..., Awaitable[Any]]  # Of a route, a value and perhaps a method.


class Server(NamedTuple):
    port: int
    process: psutil.Process


@contextlib.contextmanager
def served(workdir: str, *flags: str) -> Iterator[Server]:
    """Run a server in a process of its own."""
    program = "import sys, rankjax.cli; sys.exit(rankjax.cli.main())"
    command = [sys.executable, "-c", program, "--mode=serve", f"--workdir={workdir}", "--port=0"]
    command += flags
    environment = os.environ | {"RANKJAX_TOKEN": TOKEN}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if found := re.fullmatch(r"Serving on .*:(\d+)\n", line):
                    yield Server(int(found[1]), psutil.Process(process.pid))
                    return
                print(line, end="", file=sys.stderr)
            raise SystemExit("The server did not start.")
        finally:
            process.terminate()
            print(process.communicate()[1], end="", file=sys.stderr)


@contextlib.asynccontextmanager
async def connection(port: int) -> AsyncIterator[Post]:
    """Yield a bare client, since a library's would take as much CPU as the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(route: str, value: Any, method: str = "POST") -> Any:
        """Send a value. For JSON that is written already, the answer is left unread too."""
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        head = f"{method} /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        writer.write(f"{head}\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode() + body)
        reply = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 600)
        answer = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", reply)[0]))
        if not reply.startswith(b"HTTP/1.1 200"):
            raise SystemExit(f"{str(value)[:200]} was answered with {answer!r}")
        return answer if body is value else json.loads(answer)

    with contextlib.closing(writer):
        yield post


async def ask(server: Server, lines: Iterator[dict[str, Any]], clients: int) -> list[float]:
    """Return each request's seconds. A client sends its next as soon as it has an answer."""
    seconds = []

    async def client() -> None:
        async with connection(server.port) as post:
            for line in lines:
                start = time.perf_counter()
                if len((await post("rank", line))["results"]) != 10:
                    raise SystemExit(f"{line} did not get ten results.")
                seconds.append(time.perf_counter() - start)

    await asyncio.gather(*(client() for _ in range(clients)))
    return seconds


def searches(queries: list[str], count: int) -> Iterator[dict[str, Any]]:
    return (
        {"task": "search", "request": q} for q in itertools.islice(itertools.cycle(queries), count)
    )


def latency(workdir: str, queries: list[str], _: int) -> None:
    """Time Python and HTTP in turns, so that they share whatever else the machine is doing."""
    ranker: Any = rankjax.load(workdir)
    ranker.search(queries[:1])
    python: list[float] = []
    times: dict[int, list[float]] = {1: [], CLIENTS: []}
    wall, busy = dict.fromkeys(times, 0.0), dict.fromkeys(times, 0.0)
    with served(workdir) as server:
        for start in range(0, ROUNDS * PER_ROUND, PER_ROUND):
            some = queries[start % len(queries) :] + queries
            python += [timed(ranker.search, [query]) for query in some[:PER_ROUND]]
            for clients, count in ((1, PER_ROUND), (CLIENTS, 8 * PER_ROUND)):
                began, used = time.perf_counter(), sum(server.process.cpu_times()[:2])
                times[clients] += asyncio.run(ask(server, searches(some, count), clients))
                wall[clients] += time.perf_counter() - began
                busy[clients] += sum(server.process.cpu_times()[:2]) - used
    print(f"Python: median {1e3 * np.median(python):.2f} ms")
    for clients, seconds in times.items():
        median, tail = 1e3 * np.percentile(seconds, [50, 99])
        print(
            f"HTTP, {clients} at a time: median {median:.2f} ms, 99th percentile {tail:.1f} ms, "
            f"{len(seconds) / wall[clients]:.0f} a second, "
            f"{1e3 * busy[clients] / len(seconds):.2f} ms of the server's CPU each"
        )


def updates(workdir: str, queries: list[str], _: int) -> None:
    """Time an update of one item, and the search after it."""
    ranker: Any = rankjax.load(workdir)
    ranker.update_items([{"item_id": "new", "text": queries[0], "benchmark_price": 0}])
    ranker.search(queries[:1])
    kinds = {
        "a price": lambda n: [{"item_id": "new", "benchmark_price": n}],
        "a new item": lambda n: [{"item_id": f"new {n}", "text": queries[n % len(queries)]}],
    }
    for kind, items in kinds.items():
        pairs = [
            (timed(ranker.update_items, items(n)), timed(ranker.search, queries[:1]))
            for n in range(PER_ROUND)
        ]
        stored, asked = 1e3 * np.median(pairs, axis=0)
        print(f"Storing {kind}: median {stored:.1f} ms; the next search {asked:.1f} ms")


async def _soak(server: Server, queries: list[str], requests: int) -> None:
    def changes(step: int) -> dict[str, Any]:
        """Give twenty of 200 items another text or price, and remove or restore one more."""
        texts = itertools.islice(itertools.cycle(queries), step % len(queries), None)
        items = [
            {"item_id": f"soak {(step * 20 + n) % 200}", "soak_price": step} for n in range(20)
        ]
        items = [item | {"text": next(texts)} for item in items] if step < 10 or step % 2 else items
        if step % 2:
            return {"upsert": items, "remove": ["soak"]}
        return {"upsert": [*items, {"item_id": "soak", "text": queries[0]}]}

    def lines(count: int) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(searches(queries, count)):
            yield line | {"filter": {"soak_price": {"gte": -number}}} if number % 10 == 0 else line

    async def write() -> None:
        for step in steps:
            await post("items", changes(step))
            await asyncio.sleep(0.2)

    async with asyncio.timeout(SOAK_SECONDS), connection(server.port) as post:
        steps, sizes = itertools.count(), []
        await post("items", changes(next(steps)))
        writing = asyncio.create_task(write())
        for _ in range(10):
            await ask(server, lines(requests // 10), CLIENTS)
            sizes.append(f"{server.process.memory_info().rss / 1e6:.0f}")
        writing.cancel()
    print(f"{requests:,} requests beside {next(steps) - 1:,} updates, without an error")
    print(f"The server's MB after each tenth: {', '.join(sizes)}")


def soak(workdir: str, queries: list[str], requests: int) -> None:
    """Send many requests beside steady updates, and print the server's memory."""
    with served(workdir) as server:
        asyncio.run(_soak(server, queries, requests))


def main() -> None:
    allocator.keep_freed_memory()  # As the server does.
    parts = {part.__name__: part for part in (latency, updates, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--only", type=lambda names: names.split(","), default=list(parts))
    parser.add_argument("--requests", type=int, default=100_000, help="Of the soak.")
    options = parser.parse_args()
    dataset = records.load(Workdir(options.workdir) / preparation.STAGE, Dataset)
    queries = np.random.default_rng(0).permutation(dataset.events.queries.to_pylist()).tolist()
    if not queries:
        raise SystemExit(f"{options.workdir} was trained without search queries.")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](
                shutil.copytree(options.workdir, f"{folder}/run"), queries, options.requests
            )


if __name__ == "__main__":
    main()
