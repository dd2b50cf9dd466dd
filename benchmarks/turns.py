"""Runs each side of a comparison in a process of its own, and lets them take turns.

A noisy machine then slows all alike. A peer's Python may have neither JAX nor rankjax.
"""

import contextlib
import dataclasses
import importlib
import multiprocessing
import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from benchmarks import meters
from rankcore.runtime import allocator

OURS = "rankjax"
ROOT = pathlib.Path(__file__).parents[1]


@dataclasses.dataclass(frozen=True)
class Side:
    """One program's way of doing the work that is compared."""

    check: Callable[[], Any]  # What the sides must agree on, without dropout.
    run: Callable[[int], Any]  # One round.
    warm_up: tuple[int, ...] = (0,)
    flops: float = 0  # Of the matrix products that the work's real tokens need.
    note: str = ""
    repeats: int = 1  # How often a round does the work.
    tokens: float = 0  # The real ones of the work.


class Entry(NamedTuple):
    """How to start a side in a process of its own."""

    name: str
    builder: str  # `module:function` in this package; it takes the name and the job.
    python: str = sys.executable
    tuned: bool = False  # With the command line's malloc settings.


class Result(NamedTuple):
    """What was measured of one side."""

    name: str
    value: np.ndarray  # Of `check`.
    seconds: np.ndarray  # Of the work, in each round.
    peak_bytes: int
    flops: float
    tokens: float
    note: str


def _serve(pipe: Connection) -> None:
    """Build a side in this process, and time a round whenever the parent asks."""
    entry, job = pipe.recv()
    if entry.tuned:
        allocator.keep_freed_memory()
    module, function = entry.builder.split(":")
    try:
        side = getattr(importlib.import_module(f"benchmarks.{module}"), function)(entry.name, job)
    except ModuleNotFoundError as error:
        if entry.name == OURS:
            raise
        pipe.send(f"not run: {entry.python} has no {error.name}")
        return
    value = np.asarray(side.check(), np.float32)
    side = dataclasses.replace(side, check=lambda: value)  # Frees the weights that it read.
    allocator.release_freed_memory()
    with contextlib.ExitStack() as stack:
        compiled = stack.enter_context(meters.compilations()) if entry.name == OURS else []
        for number in side.warm_up:
            side.run(number)
    pipe.send(value)
    while (number := pipe.recv()) is not None:
        pipe.send(meters.timed(side.run, number) / side.repeats)
    compiling = f"{len(compiled)} programs compiled in {sum(compiled):.1f} s" if compiled else ""
    note = "; ".join(filter(None, [side.note, compiling]))
    pipe.send((meters.peak_with_device(), side.flops, side.tokens, note))


def _start(entry: Entry) -> tuple[subprocess.Popen[bytes], Connection]:
    pipe, theirs = multiprocessing.Pipe()
    process = subprocess.Popen(
        [entry.python, "-m", "benchmarks.turns", str(theirs.fileno())],
        pass_fds=[theirs.fileno()],
        stdout=sys.stderr,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    theirs.close()
    return process, pipe


def take(entries: Sequence[Entry], job: Any, rounds: int) -> list[Result]:
    """Let the sides take turns for so many rounds, and return the results of those that started."""

    def ask(pipe: Connection, number: int | None) -> Any:
        time.sleep(0.2)  # Lets the last side's threads stop spinning.
        pipe.send(number)
        return pipe.recv()

    with contextlib.ExitStack() as running:
        sides, started = {}, []
        for entry in entries:
            process, pipe = _start(entry)
            running.enter_context(process)
            running.callback(process.kill)
            started.append((entry, pipe))
        for entry, pipe in started:
            pipe.send((entry, job))
            if isinstance(value := pipe.recv(), str):
                print(f"  {entry.name}: {value}", flush=True)
            else:
                sides[entry.name] = pipe, value
        seconds = np.array([[ask(pipe, n) for pipe, _ in sides.values()] for n in range(rounds)])
        return [
            Result(name, value, seconds[:, column], *ask(pipe, None))
            for column, (name, (pipe, value)) in enumerate(sides.items())
        ]


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
