"""The devices never change the experiment."""

import shutil
import socket
from unittest import mock

import numpy as np
import pytest

from benchmarks import memory
from rankcore.runtime import devices
from tests import helpers
from tests.processes import finish, start
from tests.rankcore.train.test_faults import at_step

pytestmark = pytest.mark.slow


def cluster(process_id, port):
    return f"--coordinator=127.0.0.1:{port}", "--num_processes=2", f"--process_id={process_id}"


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_same_experiment(workdir, other):
    np.testing.assert_allclose(helpers.losses(workdir), helpers.losses(other), atol=1e-4)
    runs = sorted((other / "rankings").glob("test.*.run"))
    assert runs
    for run in runs:
        lines = (path.read_text().splitlines() for path in (workdir / "rankings" / run.name, run))
        ours, theirs = (np.array([line.split() for line in each]) for each in lines)
        np.testing.assert_allclose(ours[:, 4].astype(float), theirs[:, 4].astype(float), atol=1e-4)
        # Items may swap only with a neighbour whose score is equal but for rounding.
        gaps = np.abs(np.diff(theirs[:, 4].astype(float), prepend=np.inf, append=np.inf))
        clear = (np.minimum(gaps[1:], gaps[:-1]) > 1e-5) & (theirs[:, 3] != "100")
        assert clear.mean() > 0.5 and (ours[clear, 2] == theirs[clear, 2]).all()


def test_a_run_moves_from_four_devices_to_eight_with_gradient_caching(uia_run, uia_flags, tmp_path):
    arguments = *uia_flags, f"--workdir={tmp_path}"
    status, output = finish(
        start(*arguments, devices=4, before=at_step(3, "os.kill(os.getpid(), 15)"))
    )
    assert status == 0 and "Saved step 3" in output, output
    status, output = finish(start(*arguments, "--config.train.chunk_tokens=64", devices=8))
    assert status == 0 and "after step 3" in output, output
    assert_same_experiment(tmp_path, uia_run)


def test_two_processes_equal_one(unitrec_run, unitrec_flags, port, tmp_path):
    """The next test checks the same of UIA."""
    arguments = *unitrec_flags, f"--workdir={tmp_path}"
    workers = [start(*arguments, *cluster(n, port), devices=2) for n in range(2)]
    (status, lead), (other_status, follower) = map(finish, workers)
    assert status == other_status == 0, lead + follower
    assert "Results on test" in lead and "Results on test" not in follower
    assert_same_experiment(tmp_path, unitrec_run)


def test_two_hosts_stop_and_resume_in_a_bucket_under_their_data(
    uia_run, uia_flags, shop, port, tmp_path
):
    data = shutil.copytree(shop, tmp_path / "data")
    arguments = *uia_flags, f"--config.data.path=gs:/{data}", f"--workdir=gs:/{data}/run"
    arguments += ("--config.train.checkpoint_every=4",)
    mock_bucket = (
        "from tests import bucket; bucket.mount()\n"
        "from rankcore.train import phase; phase.STEPS_BETWEEN_POLLS = 5\n"
    )

    def lead_says(*actions):
        workers = [
            start(*arguments, *cluster(n, port), devices=2, before=mock_bucket + action)
            for n, action in enumerate(actions)
        ]
        (status, lead), (other_status, follower) = map(finish, workers)
        assert status == other_status == 0 and "Results on test" not in follower, lead + follower
        return lead

    assert "Saved step 5" in lead_says("", at_step(3, "os.kill(os.getpid(), 15)"))
    assert "resumes after step 5" in lead_says("", "")
    assert_same_experiment(data / "run", uia_run)


@pytest.mark.parametrize("process_id", [0, 1])
def test_a_missing_worker_times_out(uia_flags, port, tmp_path, process_id):
    status, output = finish(
        start(*uia_flags, f"--workdir={tmp_path}", *cluster(process_id, port), "--join_timeout=1")
    )
    assert status == 1 and "not every worker arrived" in output


def test_an_indivisible_batch_is_refused(uia_flags, tmp_path):
    status, output = finish(start(*uia_flags, f"--workdir={tmp_path}", devices=3))
    assert status == 2 and "not divisible among 3" in output


@pytest.mark.parametrize("workload", [memory.uia_step, memory.unitrec_step])
def test_full_size_steps_lower_for_tpu_and_cuda(workload):
    with memory.as_accelerator(16), mock.patch.object(devices, "count", return_value=8):
        step = workload()
    exported = memory.lower_for_accelerators(step, chips=8)
    assert (exported.platforms, exported.nr_devices) == (("tpu", "cuda"), 8)
    assert "bf16" in exported.mlir_module()
