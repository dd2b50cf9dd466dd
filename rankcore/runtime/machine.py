"""What this machine, or the container on it, gives a process. Nothing here imports JAX."""

import contextlib
import functools
import glob
import math
import os
import pathlib
from collections.abc import Iterator

import threadpoolctl

CGROUPS, MEMBERSHIP = pathlib.Path("/sys/fs/cgroup"), pathlib.Path("/proc/self/cgroup")
# XLA reads the first; OpenBLAS, Arrow and FAISS read the second. All would count visible cores.
THREAD_VARIABLES = ("PJRT_NPROC", "OMP_NUM_THREADS")


def _control_groups(controller: str) -> Iterator[pathlib.Path]:
    """Yield the folders whose limits bind this process, in versions 1 and 2 of control groups."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, names, group = line.split(":", 2)
        if not names or controller in names.split(","):
            path = pathlib.PurePosixPath(group.lstrip("/"))
            yield from (CGROUPS / names / each for each in (path, *path.parents))


def _limits(folder: pathlib.Path, *names: str) -> list[float]:
    """Return the numbers in those of the files that exist. `max` and -1 mean no limit."""
    paths = (folder / name for name in names if os.access(folder / name, os.R_OK))
    words = (word for path in paths for word in path.read_text().split())
    return [math.inf if word in ("max", "-1") else int(word) for word in words]


@functools.cache
def _cpu_quota() -> float:
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    found = (_limits(folder, *names) for folder in _control_groups("cpu"))
    return min((quota / period for quota, period in filter(None, found)), default=math.inf)


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """Return how many cores the process can keep busy, within its affinity and its quota."""
    return math.ceil(min(_visible_cores(), _cpu_quota()))


def limit_threads() -> None:
    """Keep the libraries' thread pools within a quota. Call it before they are imported."""
    if cores() < _visible_cores():
        for name in THREAD_VARIABLES:
            os.environ.setdefault(name, str(cores()))


def memory() -> int:
    """Return the bytes of RAM that the process may use."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = [each for folder in _control_groups("memory") for each in _limits(folder, *names)]
    return int(min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits]))


def accelerator() -> str | None:
    """Return `gpu` or `tpu` if the machine has one, whether or not JAX can use it."""
    if glob.glob("/dev/nvidia[0-9]*") or os.path.exists("/dev/dxg"):  # The second is WSL's.
        return "gpu"
    return "tpu" if glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*") else None


def halved_blas() -> contextlib.AbstractContextManager[object]:
    """Leave BLAS at most half of the cores, since its threads spin where they have to share one."""
    half, blas = max(1, cores() // 2), threadpoolctl.ThreadpoolController().select(user_api="blas")
    wider = [each["filepath"] for each in blas.info() if each["num_threads"] > half]
    return blas.select(filepath=wider).limit(limits=half)
