"""Times rankjax and its peers side by side, and checks that they agree.

    python -m benchmarks.speed [--data=FOLDER] [--workdir=RUN] [--peer_python=PYTHON] [--only=NAME]

Without --data it needs no network: the texts are generated and the weights random.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import inference, meters, peers, turns, workloads
from benchmarks.turns import OURS, Entry, Result

MIN_COSINE = 0.99
TOLERANCE, BFLOAT16_TOLERANCE = 1e-4, 5e-2
# The peers that are PyTorch twins, in the fastest layout and then in the authors'.
TWINS = {
    "uia_training": ("length-grouped", "authors' padding"),
    "unitrec_scoring": ("trimmed", "authors' shapes"),
    "unitrec_training": ("trimmed", "authors' shapes"),
    "joint_training": ("PyTorch",),
}
WARM = f"{OURS} warm"  # Scores a history whose turns it has kept. It is no peer.
WORK = ("indexing", "search", *TWINS)


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", help="A folder of items and events; also selects real weights.")
    add("--workdir", help="A finished UIA run with search queries, for `search`.")
    add("--only", type=names, default=WORK, help=f"Some of {','.join(WORK)}.")
    add("--peers", type=names, help="The peers to run, by name; by default all.")
    add("--peer_python", default=sys.executable, help="With sentence-transformers' back ends.")
    add("--rounds", type=int, default=5, help="Timed rounds of each side.")
    add("--items", type=int, help="A sample of so many items is indexed.")
    add("--queries", type=int, default=100, help="Searches in a round.")
    add("--batch", type=int, help="The examples of a training step, or the users that are scored.")
    add("--engine", help="Of UniTRec's scoring. By default onnx_int8 on a CPU, and otherwise jax.")
    add("--tune_peer_allocator", action="store_true", help="Our malloc settings for peers too.")
    options = parser.parse_args(arguments)
    if unknown := set(options.only) - set(WORK):
        parser.error(f"--only takes {', '.join(WORK)}, not {', '.join(unknown)}.")
    options.engine = options.engine or ("onnx_int8" if meters.on_cpu() else "jax")
    return options


def _twins(fastest: str, *authors: str) -> list[str]:
    """Return the names of a twin's peers. The first is the reference."""
    if meters.on_cpu():
        return [fastest, f"{fastest} bfloat16", *authors]
    return [f"{name} bfloat16" for name in (fastest, *authors)] + [f"{fastest} bfloat16 compiled"]


def _is_worth_running(entry: Entry) -> bool:
    if "bfloat16" in entry.name and meters.on_cpu() and not meters.cpu_has_bfloat16():
        print(f"  {entry.name}: not run unless --peers names it, since this CPU only emulates it")
        return False
    return True


def _plan(work: str, options: argparse.Namespace) -> tuple[list[Entry], Any, int, str]:
    """Return the sides, their job, and the count and the name of what one round does."""
    job: Any
    if work in TWINS:
        job = workloads.Options(options.data, options.rounds, options.batch, options.engine)
        ours, count, unit = f"{work.split('_')[0]}:{work}", 1, "batch"
        names = _twins(*TWINS[work])
        if work == "unitrec_scoring":
            ours = f"scoring:{work}"
            names += ["trimmed int8", "trimmed partly-int8"] * meters.on_cpu()
            names += [WARM] * options.engine.startswith("onnx")
        others = [Entry(name, ours) for name in names]
    else:
        if work == "indexing":
            job = inference.indexing_job(options.data, options.items)
            count, unit = len(job.texts), "item"
        else:
            job = inference.search_job(options.workdir, options.queries)
            count, unit = job.per_round, "search"
            if len(job.queries) < count * (options.rounds + len(peers.SEARCH_WARM_UP)):
                print(f"  There are only {len(job.queries)} queries, so rounds repeat them.")
        back_ends = peers.BACK_ENDS if meters.on_cpu() else peers.BACK_ENDS[:2]
        ours = f"inference:{work}"
        others = [Entry(name, f"peers:{work}", options.peer_python) for name in back_ends]
    chosen = [
        entry._replace(tuned=options.tune_peer_allocator or entry.name == WARM)
        for entry in others
        if (_is_worth_running(entry) if options.peers is None else entry.name in options.peers)
    ]
    return [Entry(OURS, ours, tuned=True), *chosen], job, count, unit


def _agreement(work: str, result: Result, reference: Result) -> tuple[bool, str]:
    """Return whether a side's output agrees with the reference's, and a remark to print."""
    if work == "search":  # Only the counts of results can agree, since we also blend in keywords.
        return bool(result.value == reference.value), ""
    if work == "indexing":
        products = (result.value * reference.value).sum(1)
        cosine = (products / np.linalg.norm(result.value, axis=1)).mean()
        return cosine >= MIN_COSINE, f"cosine {cosine:.4f} with {reference.name}"
    if "int8" in result.name or result.note.startswith("onnx_int8"):
        correlation = np.corrcoef(result.value.ravel(), reference.value.ravel())[0, 1]
        return correlation >= MIN_COSINE, f"correlation {correlation:.4f} with {reference.name}"
    error = np.abs(result.value - reference.value).max() / max(1, np.abs(reference.value).max())
    rounds = not meters.on_cpu() or "bfloat16" in result.name + result.note
    agrees = error <= (BFLOAT16_TOLERANCE if rounds else TOLERANCE)
    return agrees, f"{error:.0e} from {reference.name}" + ", which is too far" * (not agrees)


def compare(work: str, options: argparse.Namespace) -> bool:
    """Print a line for each side, and return whether ours agrees with the first peer."""
    print(work, flush=True)
    entries, job, count, unit = _plan(work, options)
    ours, *others = turns.take(entries, job, options.rounds)
    reference, ratios, agreed = others[0] if others else ours, {}, {}
    for result in (ours, *others):
        agreed[result.name], remark = _agreement(work, result, reference)
        seconds, by_round = np.median(result.seconds), result.seconds / ours.seconds
        if result is ours:
            pace = f"{result.flops / seconds / 1e9:.0f} GFLOP/s" * bool(result.flops)
            pace += f", {result.tokens / seconds:,.0f} tokens a second" * bool(result.tokens)
        else:
            ratios[result.name] = seconds / np.median(ours.seconds)
            pace = f"{ratios[result.name]:.2f}x ({by_round.min():.2f} to {by_round.max():.2f})"
        notes = "; ".join(filter(None, [pace, remark * (result is not reference), result.note]))
        print(
            f"  {result.name:<33}{1e3 * seconds / count:9.2f} ms per {unit}"
            f"{result.peak_bytes / 1e9:6.1f} GB  {notes}"
        )
    rivals = [name for name in ratios if agreed[name] and name != WARM]
    if fastest := min(rivals, key=ratios.__getitem__, default=None):
        print(
            f"  Against the fastest peer that agrees, {fastest}: {ratios[fastest]:.2f}x", flush=True
        )
    if work in TWINS:  # A twin must agree too, unless PyTorch rounded it to 8 bits.
        return all(agrees for name, agrees in agreed.items() if "int8" not in name)
    return agreed[OURS]


def run(options: argparse.Namespace) -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The sides share a GPU.
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    # Compilation is measured, so nothing may be found in a cache.
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", ORT_DISABLE_TELEMETRY="1")
    if "search" in options.only and not options.workdir:
        print("search: not run without --workdir")
    agreed = [compare(w, options) for w in options.only if w != "search" or options.workdir]
    return all(agreed)


if __name__ == "__main__":
    sys.exit(not run(parse()))
