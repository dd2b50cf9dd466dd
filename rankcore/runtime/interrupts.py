"""SIGTERM and Ctrl-C: stop at once, or, while training, after saving."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rankcore.errors import Terminated

STOPS: dict[int, type[BaseException]] = {
    signal.SIGINT: KeyboardInterrupt,
    signal.SIGTERM: Terminated,
}


def stop(number: int, _frame: Any = None) -> None:
    raise STOPS[number]


@contextlib.contextmanager
def handled(handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in STOPS if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects signals for the caller to act on. A second Ctrl-C stops at once."""
    received: list[int] = []

    def collect(number: int, _frame: Any) -> None:
        if number == signal.SIGINT and received:
            stop(number)
        received.append(number)

    with handled(collect):
        yield received
    if received:
        stop(received[0])
