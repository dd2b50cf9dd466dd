"""The command line: sets the process up, runs a mode, and turns failures into one message."""

import errno
import gc
import logging
import os
import shlex
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from rankcore.errors import NeedsSettings, RunError, Terminated, UserError
from rankcore.runtime import allocator, interrupts, machine
from rankjax.cli import flags

QUIET_LIBRARIES = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "GCSFS_NO_TELEMETRY": "1",
}
RESUME = "Finished work is kept, and the same command resumes."
OUT_OF_MEMORY = (
    "Out of memory. None of these changes the result: --config.train.chunk_tokens=2048 trains on "
    "fewer tokens at a time, --config.train.remat=true recomputes activations, and "
    f"--config.chunk_tokens=512 does less at a time in inference. {RESUME}"
)


def _execute(command: flags.Command) -> bool:
    import jax

    from rankcore.data import download
    from rankcore.runtime import cluster
    from rankjax.cli import modes

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(download.cache_folder() / "xla"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        # A refit compiles the same small programs again.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if command.coordinator or command.distributed or cluster.joins_unasked():
        cluster.join(
            command.coordinator, command.num_processes, command.process_id, command.join_timeout
        )
    with interrupts.handled(interrupts.stop):  # After joining, which installs a handler of its own.
        try:
            return modes.MODES[command.mode](command)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
                raise MemoryError from error
            raise


def _fail(message: object, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def run(arguments: Sequence[str]) -> int:
    """Run a command, and return 2 for a user's mistake, 1 for a fault or a failed check."""
    if not arguments or {"-h", "-help", "--help", "--helpfull"} & set(arguments):
        print(flags.USAGE)
        return 0 if arguments else 2
    try:
        return 0 if _execute(flags.parse(arguments)) else 1
    except NeedsSettings as error:
        command = " ".join(["rankjax", shlex.join(arguments), *error.flags])  # The later flag wins.
        return _fail(f"Error: {error.problem} Check this command, and run it:\n  {command}", 2)
    except UserError as error:
        return _fail(f"Error: {error}", 2)
    except RunError as error:
        return _fail(f"Stopped: {error}", 1)
    except MemoryError:
        return _fail(OUT_OF_MEMORY, 1)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {RESUME}", 130)
    except Terminated:
        return _fail(f"Stopped by SIGTERM. {RESUME}", 0)
    except BrokenPipeError:  # The reader, such as `head`, has all it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(f"Stopped: {error}. {'The disk is full: free some space. ' * full}{RESUME}", 1)


def _print_unraisable(unraisable: Any) -> None:
    """Silence the complaints of Orbax's reads and writes that were in flight at a failure."""
    frames = traceback.extract_tb(unraisable.exc_traceback)
    if not any("orbax" in frame.filename or "asyncio" in frame.filename for frame in frames):
        sys.__unraisablehook__(unraisable)


def main() -> int:
    sys.unraisablehook = _print_unraisable
    # The reads and writes that had not begun complain later, whenever they are collected.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    allocator.keep_freed_memory()
    gc.set_threshold(allocator.YOUNG_OBJECTS)
    machine.limit_threads()
    for name, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    for library in ("absl", "asyncio", "matplotlib"):  # Only Orbax uses asyncio.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    return run(sys.argv[1:])
