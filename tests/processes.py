"""The command line in a real process, forked from one that has already imported the libraries."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile

from tests.helpers import ROOT

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])


def _main(arguments, devices, before, output):
    import jax

    from rankjax import cli

    with open(output, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    jax.config.update("jax_num_cpu_devices", devices)
    sys.argv = ["rankjax", *arguments]
    exec(before, {"sys": sys})
    status = cli.main()
    atexit._run_exitfuncs()  # A fork skips them, and hosts take their leave in one.
    sys.exit(status)


def start(*arguments, devices=1, before=""):
    """`before` is Python code that runs in the process first. PyTorch cannot be imported there."""
    output = tempfile.NamedTemporaryFile("r")  # noqa: SIM115  `finish` closes it.
    process = FORKS.Process(
        target=_main, args=([*map(str, arguments)], devices, before, output.name)
    )
    process.start()
    return process, output


def finish(started):
    """The exit status and all that was printed."""
    process, output = started
    process.join(600)
    process.kill()
    with output:
        return process.exitcode, output.read()


def cold(*arguments, without):
    """Like `finish(start(...))` in a new interpreter, which cannot import the module `without`."""
    code = (
        f"import sys; sys.modules[{without!r}] = None; import rankjax.cli as c; sys.exit(c.main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    return done.returncode, done.stdout
