"""Times preparation, BM25, and exact and approximate search, on generated data of ESCI's shape.

    python -m benchmarks.size [--scales=0.1,1] [--only=prepare,bm25,search,approximate]

Each measurement has a fresh process, so that its peak memory is its own.
"""

import argparse
import concurrent.futures
import multiprocessing
import pathlib
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.meters import peak_bytes, timed
from rankcore.runtime import allocator

PRODUCTS, JUDGEMENTS, PER_QUERY, US_SHARE, VECTORS = 1_800_000, 2_600_000, 20, 0.68, 1_200_000
QUERIES, DEPTH, SINGLES = 1024, 200, 200
WIDTH, FACTORS, TOPICS = 768, 128, 1000


def _embedded(count: int, seed: int) -> np.ndarray:
    """Generate unit vectors about overlapping topics, with most variance in a few directions."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    topics = fixed.standard_normal((TOPICS, FACTORS), np.float32)
    directions = fixed.standard_normal((FACTORS, WIDTH), np.float32)
    factors = topics[rng.integers(TOPICS, size=count)]
    factors += 1.5 * rng.standard_normal(factors.shape, np.float32)
    vectors = (factors / np.arange(4, FACTORS + 4, dtype=np.float32) ** 0.5) @ directions
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def generate_vectors(folder: pathlib.Path, scale: float) -> None:
    shape = int(VECTORS * scale), WIDTH
    vectors = np.lib.format.open_memmap(folder / "vectors.npy", "w+", np.float32, shape)
    for start in range(0, len(vectors), 10_000):
        block = vectors[start : start + 10_000]
        block[:] = _embedded(len(block), seed=2 + start)
    vectors.flush()


def generate_tables(folder: pathlib.Path, scale: float) -> None:
    from uia_jax.data import esci

    rng = np.random.default_rng(0)
    products = int(PRODUCTS * scale)
    queries = int(JUDGEMENTS * scale / PER_QUERY)
    ids = pa.array([f"B{n:09d}" for n in range(products)])
    locales = pa.array(np.where(np.arange(products) < US_SHARE * products, "us", "jp"))
    table = {
        "product_id": ids,
        "product_title": shapes.texts(products, 19),
        "product_locale": locales,
    }
    pq.write_table(pa.table(table), folder / f"{esci.PRODUCTS}.parquet")
    query = np.repeat(np.arange(queries), PER_QUERY)
    item = (query * products // queries + np.tile(np.arange(PER_QUERY), queries)) % products
    judgements = {
        "query": pa.array(shapes.texts(queries, 4, seed=1)).take(query),
        "product_id": ids.take(item),
        "product_locale": locales.take(item),
        "esci_label": rng.choice(list("ESCI"), len(item), p=[0.65, 0.22, 0.03, 0.1]),
    }
    pq.write_table(pa.table(judgements), folder / f"{esci.EXAMPLES}.parquet")
    shapes.random_backbone("minilm")


def _prepared(folder: pathlib.Path) -> Any:
    from rankcore.run.workdir import Workdir
    from rankjax import settings
    from uia_jax import jobs

    backbone = shapes.random_backbone("minilm")
    config: Any = settings.load("uia_esci", {"data.path": folder, "model.backbone": backbone})
    return jobs.prepare(config, Workdir(folder / "run"))


def prepare(folder: pathlib.Path) -> str:
    return f"{timed(_prepared, folder):.0f} s, and {timed(_prepared, folder):.1f} s from the cache"


def bm25(folder: pathlib.Path) -> str:
    from rankcore.retrieval.bm25 import Bm25

    titles, start = _prepared(folder).items.texts.to_pylist(), time.perf_counter()
    index = Bm25.build(titles)
    built = time.perf_counter() - start
    seconds = timed(index.search, titles[:QUERIES], DEPTH)
    return f"built in {built:.0f} s; {QUERIES / seconds:.0f} title queries a second"


def _searched(folder: pathlib.Path, name: str, search: Any) -> str:
    queries = np.random.default_rng(1).standard_normal((QUERIES, WIDTH), np.float32)
    np.save(folder / f"{name}.npy", search(queries, DEPTH)[0])
    return (
        f"{QUERIES} queries in {np.median([timed(search, queries, DEPTH) for _ in range(2)]):.1f} s"
    )


def search(folder: pathlib.Path) -> str:
    from rankcore.io import files
    from rankcore.retrieval.dense.exact import ExactIndex

    vectors = files.read_array(files.Path(folder / "vectors.npy"))
    result = _searched(folder, "ours", ExactIndex(vectors).search)
    return f"{result}; the index is {vectors.nbytes / 1e9:.1f} GB"


def faiss_search(folder: pathlib.Path) -> str:
    import faiss

    index = faiss.IndexFlatIP(WIDTH)
    index.add(np.load(folder / "vectors.npy", mmap_mode="r"))
    result = _searched(folder, "faiss", index.search)
    np.testing.assert_allclose(
        np.load(folder / "ours.npy"), np.load(folder / "faiss.npy"), atol=1e-4
    )
    return f"{result}; the scores agree at every rank"


def approximate(folder: pathlib.Path) -> str:
    """Time single searches for the top 10, on requests that the index was not tuned with."""
    from rankcore.io import files
    from rankcore.retrieval.dense import Dense, clusters
    from rankcore.retrieval.requests import Request

    vectors, start = files.read_array(files.Path(folder / "vectors.npy")), time.perf_counter()
    exact = Dense(vectors, _embedded(clusters.PROBES, seed=0)).settled()
    built, index, queries = time.perf_counter() - start, exact.clusters, _embedded(SINGLES, seed=1)

    def proposing(dense: Dense) -> Any:
        return lambda query: next(dense.propose([Request(0, "", vector=query)], 10)).rows

    ways = {
        "approximate": proposing(exact.serving()),
        "exact in 8 bits": proposing(exact),
        "exact in float32": lambda query: exact.index.search(query[None], 10)[1],
    }
    best, told = exact.index.search(queries, 10)[1], []
    for name, way in ways.items():
        some = queries if name == "approximate" else queries[:10]
        recall = np.mean([np.isin(b, way(query)) for b, query in zip(best, some, strict=False)])
        seconds = np.median([timed(way, query) for query in some])
        told.append(f"{name} {1e3 * seconds:.2f} ms at recall {recall:.3f}")
    reading = f"built in {built:.0f} s, reads {index.lists_read} of {index.lists} lists"
    return "; ".join([reading, *told])


def _measured(function: Any, *arguments: Any) -> str:
    allocator.keep_freed_memory()  # As the command line does.
    return f"{function(*arguments)}; peak {peak_bytes() / 1e9:.1f} GB"


def _in_process(function: Any, *arguments: Any) -> str:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", default="0.1,1", help="Fractions of ESCI's size.")
    parser.add_argument(
        "--only", default="prepare,bm25,search,approximate", help="bm25 needs prepare."
    )
    options = parser.parse_args(arguments)
    wanted = set(options.only.split(","))
    for scale in map(float, options.scales.split(",")):
        with tempfile.TemporaryDirectory() as name:
            folder = pathlib.Path(name)
            if "prepare" in wanted:
                _in_process(generate_tables, folder, scale)
            if wanted & {"search", "approximate"}:
                _in_process(generate_vectors, folder, scale)
            for function in (prepare, bm25, search, faiss_search, approximate):
                if function.__name__.removeprefix("faiss_") in wanted:
                    found = _in_process(function, folder)
                    print(f"{scale:g} x ESCI, {function.__name__}: {found}", flush=True)


if __name__ == "__main__":
    main()
