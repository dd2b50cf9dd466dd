"""Times rankjax and its PyTorch peers, after checking that they agree.

    python -m benchmarks.speed [--data=FOLDER] [--only=indexing] [--rounds=5]

Without --data it needs no network: the texts are generated and the weights random. Each side has
a process of its own, and they take turns, so that a noisy machine slows all alike.
"""

import multiprocessing
import os
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.meters import peak_bytes, timed
from rankcore.runtime import allocator

DATA = flags.DEFINE_string("data", None, "A folder of items and events; also selects real weights.")
ONLY = flags.DEFINE_list("only", [], "The workloads to run.")
ROUNDS = flags.DEFINE_integer("rounds", 5, "Timed rounds of each side.")
USERS = flags.DEFINE_integer("users", 4, "UniTRec's batch.")
TUNE_PEER = flags.DEFINE_bool(
    "tune_peer_allocator", False, "Gives the peers our malloc settings too."
)
TOLERANCE = {"float32": 1e-4, "bfloat16": 5e-2}


def _matmul_rate() -> float:
    import jax

    from rankcore.runtime import devices

    size = 2048 if devices.on_cpu() else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), devices.compute_dtype(None))
    product = devices.jit(lambda a: a @ a)
    seconds = [timed(lambda: product(matrix).block_until_ready()) for _ in range(7)]
    return 2 * size**3 / float(np.median(seconds))


def _serve(
    pipe: Connection, workload: str, name: str, options: tuple[Any, ...], tuned: bool
) -> None:
    if tuned:
        allocator.keep_freed_memory()
    import jax

    from benchmarks import workloads
    from rankcore.runtime import devices

    compiles: list[float] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        compiles.extend([duration_secs] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    side = workloads.WORKLOADS[workload][0](name, workloads.Options(*options))
    value = np.asarray(side.check(), np.float32)
    for number in side.warm_up:
        side.run(number)
    pipe.send((value, devices.compute_dtype(None)))
    while (number := pipe.recv()) is not None:
        pipe.send(timed(side.run, number))
    peak = peak_bytes()
    if not devices.on_cpu():
        import torch

        peak = max(
            jax.devices()[0].memory_stats()["peak_bytes_in_use"], torch.cuda.max_memory_allocated()
        )
    ours = name == workloads.OURS
    pipe.send(
        (
            peak,
            side.padding,
            (len(compiles), sum(compiles), side.flops, _matmul_rate()) if ours else None,
        )
    )


def compare(workload: str, sides: list[str]) -> None:
    context, pipes, values = multiprocessing.get_context("spawn"), [], []
    options = DATA.value, ROUNDS.value, USERS.value
    for name in sides:
        pipe, theirs = context.Pipe()
        tuned = name == sides[0] or TUNE_PEER.value
        context.Process(
            target=_serve, args=(theirs, workload, name, options, tuned), daemon=True
        ).start()
        theirs.close()
        value, dtype = pipe.recv()
        pipes.append(pipe)
        values.append(value)
        error = np.abs(value - values[0]).max() / max(1, np.abs(value).max())
        if not error <= TOLERANCE[dtype]:
            raise SystemExit(f"{workload}: {name} differs by {error:.1e}.")

    def ask(pipe: Connection, number: int | None) -> Any:
        time.sleep(0.3)  # Lets the last side's threads stop spinning.
        pipe.send(number)
        return pipe.recv()

    seconds = np.array([[ask(pipe, number) for pipe in pipes] for number in range(ROUNDS.value)])
    medians = np.median(seconds, axis=0)
    print(workload)
    for column, (name, pipe) in enumerate(zip(sides, pipes, strict=True)):
        peak, padding, ours = ask(pipe, None)
        line = (
            f"  {name:<22}{medians[column]:8.2f} s  {peak / 1e9:5.1f} GB  {padding:4.0%} padding  "
        )
        if ours:
            count, compiling, flops, rate = ours
            line += f"{count} programs in {compiling:.0f} s; "
            line += f"{flops / medians[0] / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
        else:
            ratios = seconds[:, column] / seconds[:, 0]
            line += f"{medians[column] / medians[0]:.2f}x "
            line += f"(rounds: {ratios.min():.2f} to {ratios.max():.2f})"
        print(line, flush=True)


def main(_: list[str]) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The sides share a GPU.
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    from benchmarks.workloads import OURS, WORKLOADS

    for workload in ONLY.value or WORKLOADS:
        compare(workload, [OURS, *WORKLOADS[workload][1]])


if __name__ == "__main__":
    app.run(main)
