"""Scores a shop on held-out requests, and times its training and its recommendations.

python -m benchmarks.shop score WORKDIR requests.json   # As `benchmarks.datasets` writes it.
python -m benchmarks.shop score WORKDIR requests.json --guests   # Without each line's user.
python -m benchmarks.shop train WORKDIR --config.data.path=orders.csv [--source=TREE]
python -m benchmarks.shop recommend WORKDIR [--source=TREE]      # For every user.
python -m benchmarks.shop size [--scales=0.1,1]         # Of 10M lines and 200,000 items.

With `--source`, another checkout of the project does the work, on a workdir of its own.
"""

import argparse
import contextlib
import gzip
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import shapes
from benchmarks.meters import timed
from rankcore.errors import UserError
from rankcore.evaluation import metrics
from rankcore.evaluation.report import statistics

LINES, ITEMS, LINES_PER_ORDER, ORDERS_PER_USER, DEPARTMENT = 10_000_000, 200_000, 8, 5, 200
SOURCE = pathlib.Path(__file__).parent.parent
# It uses only the public API, so that it runs on every release.
RECOMMENDING = """
import json, statistics, sys, time
import rankjax

def timed(users):
    start, busy = time.perf_counter(), time.process_time()
    assert all(len(hits) == 10 for hits in shop.recommend(users, 10))
    return time.perf_counter() - start, time.process_time() - busy

shop, users = rankjax.load(sys.argv[1]), json.load(sys.stdin)
timed(users[:100]), timed(users[:1])
(seconds, busy), alone = timed(users), [timed([user])[0] for user in users[:100]]
print(
    f"{len(users):,} users in {seconds:.2f} s ({busy:.2f} CPU-s): {len(users) / seconds:,.0f} a "
    f"second. One alone: median {1e3 * statistics.median(alone):.1f} ms"
)
"""


def score(workdir: str, requests: pathlib.Path, guests: bool = False) -> None:
    """Print each task's nDCG@10. A request that is refused, as for an unseen item, scores 0."""
    from rankcore.run.workdir import Workdir
    from rankjax import settings
    from rankjax.families import FAMILIES

    config = settings.stored(Workdir(workdir), {})
    predictor = FAMILIES[config.family].predictor(config, Workdir(workdir))
    with (gzip.open if requests.suffix == ".gz" else open)(requests, "rb") as file:
        tasks = json.load(file)["tasks"]
    for name, task in tasks.items():
        asked: dict[int, Any] = {}
        for number, line in enumerate(task["requests"]):
            with contextlib.suppress(UserError):
                asked[number] = predictor.parse(line | {"user_id": None} if guests else line)
        values = np.zeros(len(task["requests"]))
        for number, answer in zip(asked, predictor.answer(list(asked.values())), strict=True):
            found = np.array([hit["item_id"] for hit in answer["results"]], object)
            values[number] = metrics.ndcg(
                metrics.ranks_of(np.array(task["relevant"][number], object), found), 10
            )
        low, high = statistics.interval(values)
        baselines = "".join(f"; {n} {value:.3f}" for n, value in task.get("baselines", {}).items())
        print(f"{name}: nDCG@10 {values.mean():.3f} [{low:.3f}, {high:.3f}]{baselines}")


def _generate(folder: pathlib.Path, scale: float) -> None:
    """Write a log whose orders stay in one department, and in which a few items sell most."""
    rng, items = np.random.default_rng(0), int(ITEMS * scale)
    orders = int(LINES * scale) // LINES_PER_ORDER
    order = np.sort(rng.integers(orders, size=int(LINES * scale)))
    department = (rng.random(orders) ** 2 * (items // DEPARTMENT)).astype(int)
    log = {
        "item_id": department[order] * DEPARTMENT
        + (rng.random(len(order)) ** 2 * DEPARTMENT).astype(int),
        "user_id": rng.integers(orders // ORDERS_PER_USER, size=orders)[order],
        "session_id": order,
        "timestamp": 1_700_000_000 + 20 * order,
    }
    pq.write_table(pa.table(log), folder / "events.parquet")
    pq.write_table(
        pa.table({"item_id": np.arange(items), "text": shapes.texts(items, 8)}),
        folder / "items.parquet",
    )


def _tiny_backbone(folder: pathlib.Path) -> pathlib.Path:
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(shapes.random_backbone("minilm"))
    tokenizer.save_pretrained(folder)
    return folder


def _python(source: pathlib.Path, *arguments: str, given: str = "") -> None:
    """Run Python with the packages of the `source` tree. `-P` leaves out the current folder's."""
    environment = os.environ | {"PYTHONPATH": str(source.resolve())}
    command = [sys.executable, "-P", *arguments]
    subprocess.run(command, input=given, text=True, env=environment, check=True)


def train(workdir: str, flags: list[str], source: pathlib.Path = SOURCE) -> None:
    """Run the shop's command from start to end, and print its time and peak memory."""
    if os.path.exists(workdir):
        raise SystemExit(f"{workdir} exists, and the run would only resume. Name a new folder.")
    command = f"{source}/launch.py", f"--config={source}/configs/shop.py", f"--workdir={workdir}"
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = timed(_python, source, *command, *flags)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    busy = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"The run: {seconds:.0f} s, {busy:.0f} CPU-s, {after.ru_maxrss / 2**20:.1f} GiB")


def recommend(workdir: str, source: pathlib.Path, every: int) -> None:
    """Print how fast one Python call recommends for all users, and how long one user takes."""
    from rankcore.run.workdir import Workdir
    from rankcore.serving.users import LoggedUsers

    users = LoggedUsers(Workdir(workdir)).ids()[::every]
    _python(source, "-c", RECOMMENDING, workdir, given=json.dumps(users))


def size(scale: float, flags: list[str]) -> None:
    """Time the shop's command on a generated log."""
    with tempfile.TemporaryDirectory() as folder:
        _generate(pathlib.Path(folder), scale)
        tiny = _tiny_backbone(pathlib.Path(folder, "backbone"))
        print(f"{int(LINES * scale):,} lines", flush=True)
        given = f"--config.data.path={folder}", f"--config.model.backbone={tiny}"
        train(f"{folder}/run", [*given, *flags])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(dest="mode", required=True)
    scoring = modes.add_parser("score")
    scoring.add_argument("workdir")
    scoring.add_argument("requests", type=pathlib.Path)
    scoring.add_argument("--guests", action="store_true")
    modes.add_parser("size").add_argument("--scales", default="0.1,1", help="Ascending.")
    training, recommending = modes.add_parser("train"), modes.add_parser("recommend")
    for each in (training, recommending):
        each.add_argument("workdir")
        each.add_argument("--source", type=pathlib.Path, default=SOURCE)
    recommending.add_argument("--every", type=int, default=1, help="Takes one in so many users.")
    options, flags = parser.parse_known_args()  # The rest, such as --config.KEY, go to the run.
    if options.mode == "score":
        score(options.workdir, options.requests, options.guests)
    if options.mode == "train":
        train(options.workdir, flags, options.source)
    if options.mode == "recommend":
        recommend(options.workdir, options.source, options.every)
    for scale in options.scales.split(",") if options.mode == "size" else ():
        size(float(scale), flags)


if __name__ == "__main__":
    main()
