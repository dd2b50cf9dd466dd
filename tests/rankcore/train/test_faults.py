"""Real processes that are killed, signalled or starved lose nothing that was finished."""

import random
import shutil
import signal

import pytest

from rankcore.run.workdir import Workdir
from rankcore.train import steps
from tests import helpers
from tests.helpers import ok
from tests.processes import cold, finish, start

pytestmark = pytest.mark.slow


def when_writing(*names, action="os.kill(os.getpid(), 9)"):
    """Code that acts just before a path with one of `names` in it is renamed into place."""
    return f"""
import os, resource
def hook(event, arguments):
    if event == "os.rename" and any(name in str(arguments[1]) for name in {names!r}):
        {action}
sys.addaudithook(hook)
"""


def at_step(step, action):
    return f"""
import itertools, os, resource
from rankcore.train import steps
def call(self, *arguments, calls=itertools.count(1), real=steps.Stepper.__call__):
    if next(calls) == {step}:
        {action}
    return real(self, *arguments)
steps.Stepper.__call__ = call
"""


def test_sigkill_in_every_stage_ends_like_an_unbroken_run_without_pytorch(
    uia_run, uia_flags, tmp_path
):
    arguments = *uia_flags, f"--workdir={tmp_path}"
    moments = [
        when_writing(random.choice(["prepared/tokens", "prepared/manifest"])),
        when_writing("negatives/phase1/similar"),
        when_writing("checkpoints/phase1/4"),
        when_writing("negatives/phase2/complement"),
        at_step(random.randint(3, 6), "os.kill(os.getpid(), 9)"),
        when_writing(random.choice(["index/0/signals", "serving.json"])),
        when_writing(random.choice(["rankings/test", "metrics.json", "report.html"])),
    ]
    for moment in moments:
        status, output = finish(start(*arguments, before=moment))
        assert status == -signal.SIGKILL, moment + output
    status, output = cold(*arguments, without="torch")
    assert status == 0 and "warn" not in output.lower(), output
    helpers.assert_same_run(tmp_path, uia_run)

    requests = helpers.write_lines(tmp_path / "in", [{"task": "search", "request": "tea"}])
    status, output = finish(start("--mode=predict", f"--workdir={tmp_path}", f"--input={requests}"))
    assert status == 0 and output.startswith('{"results"')


@pytest.fixture(scope="module")
def terminated(uia_flags, tmp_path_factory):
    """A workdir with checkpoints of steps 2 and 3 of phase 1."""
    workdir = tmp_path_factory.mktemp("terminated")
    status, output = finish(
        start(*uia_flags, f"--workdir={workdir}", before=at_step(3, "os.kill(os.getpid(), 15)"))
    )
    assert status == 0 and "Saved step 3" in output and "Traceback" not in output, output
    return workdir


@pytest.fixture
def resumable(terminated, uia_flags, tmp_path):
    workdir = shutil.copytree(terminated, tmp_path / "run")
    return workdir, [*uia_flags, f"--workdir={workdir}"]


def test_ctrl_c_and_a_full_disk_both_resume(resumable, uia_run):
    workdir, arguments = resumable
    status, output = finish(start(*arguments, before=at_step(1, "os.kill(os.getpid(), 2)")))
    assert status == 130 and "after step 3" in output and "Traceback" not in output, output
    no_room = "resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    for step in (1, 3):  # While writing weights, then a checkpoint.
        status, output = finish(start(*arguments, before=at_step(step, no_room)))
        assert status == 1 and "disk is full" in output and "Traceback" not in output, output
    ok(*arguments)
    helpers.assert_same_run(workdir, uia_run)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:10], lambda data: bytes(len(data))], ids=["cut", "zeroed"]
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(resumable, uia_run, damage):
    workdir, arguments = resumable
    files = [path for path in (workdir / "checkpoints/phase1/3").rglob("*") if path.is_file()]
    largest = max(
        (path for path in files if path.parent.name == "d"), key=lambda path: path.stat().st_size
    )
    largest.write_bytes(damage(largest.read_bytes()))
    status, output = finish(start(*arguments))
    assert status == 0 and "step 3 is damaged" in output and "after step 2" in output, output
    assert "Traceback" not in output and "Warning" not in output, output
    helpers.assert_same_run(workdir, uia_run)


def test_a_second_run_is_refused(resumable):
    workdir, arguments = resumable
    with Workdir(workdir).locked():
        status, output = finish(start(*arguments))
    assert status == 2 and "Another run" in output


def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(resumable, monkeypatch):
    workdir, arguments = resumable
    real = steps.Stepper.accumulate

    def poisoned(self, params, pieces):
        loss, grads = real(self, params, pieces)
        return loss * float("nan"), grads

    monkeypatch.setattr(steps.Stepper, "accumulate", poisoned)
    status, _, error = helpers.command(*arguments)
    assert status == 1 and "not finite at step 4" in error
    assert sorted(path.name for path in (workdir / "checkpoints/phase1").iterdir()) == ["2", "3"]


def test_running_out_of_memory_names_what_helps(resumable):
    too_much = "import jax; jax.numpy.ones((2**24, 2**24)).block_until_ready()"
    status, output = finish(start(*resumable[1], before=at_step(1, too_much)))
    assert status == 1 and "train.chunk_tokens" in output and "Traceback" not in output, output


def test_the_profiler_writes_a_trace(uia_flags, tmp_path):
    ok(*uia_flags, f"--workdir={tmp_path}", "--config.phases=1", "--config.train.profile")
    assert list((tmp_path / "tensorboard").rglob("*.xplane.pb"))
