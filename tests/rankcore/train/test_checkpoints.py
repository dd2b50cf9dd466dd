"""Only real damage costs a checkpoint."""

import contextlib
import errno
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from rankcore.errors import RunError
from rankcore.io import files
from rankcore.runtime import devices
from rankcore.train import optimizer
from rankcore.train.checkpoints import Checkpoints

# After a failed restore, Orbax's other reads end in an event loop that it has closed.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
PARAMS = {"kernel": np.random.default_rng(0).random((64, 64), np.float32)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = files.Path(tmp_path_factory.mktemp("saved"))
    state = jax.device_put(optimizer.initial_state(PARAMS), devices.sharding())
    with contextlib.closing(Checkpoints(folder)) as checkpoints:
        for step in (1, 2):
            checkpoints.save(step, state, {})
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "phase")


def restore(folder):
    with contextlib.closing(Checkpoints(files.Path(folder))) as checkpoints:
        return checkpoints.restore(PARAMS)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def weights(step):
    return max(step.glob("state/*/d/*"), key=lambda path: path.stat().st_size)


DAMAGE = {
    "cut": lambda step: weights(step).write_bytes(b"cut"),
    "removed": lambda step: (step / "state/manifest.ocdbt").unlink(),
    "notes": lambda step: (step / "notes/metadata").write_bytes(bytes(9)),
    "other numbers": lambda step: (step / "notes/metadata").write_text('{"checksum": [1]}'),
    "emptied": lambda step: [shutil.rmtree(step / name) for name in ("state", "notes")],
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(folder, name):
    DAMAGE[name](folder / "2")
    step, state, _ = restore(folder)
    np.testing.assert_array_equal(state.params["kernel"], PARAMS["kernel"])
    assert (step, listing(folder.parent)) == (1, ["phase", "phase-damaged-2"])


def test_with_none_left_the_run_stops_and_stops_again(folder):
    for step in "12":
        DAMAGE["notes"](folder / step)
    for _ in range(2):
        with pytest.raises(RunError, match=r"Every checkpoint .* delete it"):
            restore(folder)
    assert listing(folder) == ["1", "2"]


def failing(monkeypatch, error, times):
    real, left = ocp.CheckpointManager.restore, iter(range(times))

    def flaky(*arguments, **options):
        if next(left, None) is not None:
            raise Exception("Encountered error while reading array index") from error
        return real(*arguments, **options)

    monkeypatch.setattr(ocp.CheckpointManager, "restore", flaky)


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (MemoryError(), MemoryError),
        (OSError(errno.ESTALE, "Stale file handle"), RunError),
        (ValueError("UNAVAILABLE: the server answered 503"), RunError),
    ],
)
def test_a_passing_fault_leaves_every_checkpoint(folder, monkeypatch, error, raised):
    failing(monkeypatch, error, times=1)
    with pytest.raises(raised):
        restore(folder)
    assert (restore(folder)[0], listing(folder.parent)) == (2, ["phase"])


def test_a_file_that_is_missed_once_is_looked_for_again(folder, monkeypatch):
    failing(monkeypatch, FileNotFoundError(), times=1)
    assert restore(folder)[0] == 2
