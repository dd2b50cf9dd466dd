"""Notices and progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from rankcore.runtime import hosts, rehearsal

T = TypeVar("T")
QUIET_SECONDS = 3
SECONDS_BETWEEN_LINES = 30
BAR = "{l_bar}{bar}| {remaining} left"


def _write(message: str) -> None:
    if hosts.is_lead():
        tqdm.write(message, file=sys.stderr)


def say(message: str) -> None:
    if not (rehearsed := rehearsal.current()) or not rehearsed.quiet:
        _write(message)


def duration(seconds: float) -> str:
    """Return a rough length of time in words."""
    for unit, length in [("days", 86400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"


def stage(number: int, count: int, purpose: str) -> None:
    """Say how far a run has come, and what its next stage is for."""
    say(f"Stage {number} of {count}: {purpose}.")


def track(steps: Sequence[T], title: str, done: int = 0) -> Iterator[T]:
    """Yield `steps`, which follow `done` earlier ones. Short stages stay silent."""
    total = done + len(steps)
    if total > 1 and sys.stderr.isatty() and hosts.is_lead():
        yield from tqdm(steps, title, total, leave=False, initial=done, delay=1, bar_format=BAR)
        return
    due = time.monotonic() + QUIET_SECONDS
    for finished, step in enumerate(steps, 1):
        yield step
        now = time.monotonic()
        if finished == 1:  # The first step compiles, and would spoil the estimate.
            start = now
        elif now >= due and finished < len(steps):
            left = (now - start) / (finished - 1) * (len(steps) - finished)
            share = (done + finished) / total
            _write(f"{title}: {share:.0%} done, about {duration(max(left, 2))} left")
            due = now + SECONDS_BETWEEN_LINES


def blocks(size: int, block: int, title: str) -> Iterator[slice]:
    """Track consecutive slices of `range(size)`."""
    return track([slice(at, min(at + block, size)) for at in range(0, size, block)], title)
