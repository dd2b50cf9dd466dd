"""Measures time and memory."""

import contextlib
import functools
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any


def timed(function: Any, *arguments: Any) -> float:
    """Return the seconds that one call takes."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Return this process's largest resident size, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


@functools.cache
def evaluate_apart(module: str, call: str) -> str:
    """Evaluate `module.call` in another process, so that this one leaves the accelerator free."""
    code = f"import {module}; print({module}.{call})"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def on_cpu() -> bool:
    return evaluate_apart("jax", "default_backend()") == "cpu"


def cpu_has_bfloat16() -> bool:
    return evaluate_apart("torch", "ops.mkldnn._is_mkldnn_bf16_supported()") == "True"


def peak_with_device() -> int:
    """Return the peak memory of the accelerator that this process has used, or else the host's."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    if jax and (statistics := jax.devices()[0].memory_stats()):
        return statistics["peak_bytes_in_use"]
    return peak_bytes()


@contextlib.contextmanager
def compilations() -> Iterator[list[float]]:
    """Yield a list that gains the seconds that XLA spends on each program."""
    import jax

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        if event.endswith("backend_compile_duration"):
            seconds.append(duration_secs)

    seconds: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seconds
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
