"""Time and memory."""

import resource
import time
from typing import Any


def timed(function: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_bytes() -> int:
    """This process's largest resident size, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
