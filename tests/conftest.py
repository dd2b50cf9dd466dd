import gc
import importlib.metadata
import os
import pathlib
import shutil
import tempfile
from unittest import mock

# Before any library reads them. Subprocesses inherit them.
os.environ.update(
    JAX_PLATFORMS="cpu",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    TRANSFORMERS_VERBOSITY="error",
    OMP_NUM_THREADS="1",
    # Tiny models spend their time compiling, and most tests compile the same programs.
    JAX_DISABLE_MOST_OPTIMIZATIONS="1",
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    JAX_TRACEBACK_IN_LOCATIONS_LIMIT="0",
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones refuse this flag.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
gc.set_threshold(100_000)  # Tracing makes many small objects.
os.environ.setdefault("RANKJAX_TEST_SCRATCH", tempfile.mkdtemp(prefix="rankjax-tests-"))
SCRATCH = pathlib.Path(os.environ["RANKJAX_TEST_SCRATCH"])
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(SCRATCH / "xla"))
os.environ.update(RANKJAX_CACHE=str(SCRATCH / "cache"), TFDS_DATA_DIR=str(SCRATCH / "tfds"))

import pytest  # noqa: E402

pytest.register_assert_rewrite("tests.browser")

from tests import helpers, tiny  # noqa: E402
from tests.browser import browser, screen, tab  # noqa: E402, F401


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell the difference."""
    with mock.patch.object(os, "fsync", lambda _: None):
        yield


@pytest.fixture(autouse=True)
def no_plots(request, monkeypatch):
    """A report's plot is slow. The shared runs and the tests of reports still draw theirs."""
    if request.path.name not in ("test_report.py", "test_verdict.py", "test_study.py"):
        monkeypatch.setattr("rankcore.evaluation.report.plots.curves", lambda _: None)


@pytest.fixture(scope="session")
def reference():
    """Outputs of the authors' code under `reference/`, and real data under `data/`."""
    if not os.environ.get("RANKJAX_REFERENCE"):
        pytest.skip("RANKJAX_REFERENCE does not name the folder of reference outputs and data")
    return pathlib.Path(os.environ["RANKJAX_REFERENCE"])


@pytest.fixture(scope="session")
def bert_folder():
    return helpers.once(SCRATCH / "bert", tiny.bert)


@pytest.fixture(scope="session")
def bart_folder():
    return helpers.once(SCRATCH / "bart", tiny.bart)


@pytest.fixture(scope="session")
def roberta_folder():
    return helpers.once(SCRATCH / "roberta", tiny.roberta)


@pytest.fixture(scope="session")
def shop():
    return helpers.once(SCRATCH / "shop", tiny.shop)


@pytest.fixture(scope="session")
def uia_flags(bert_folder, shop):
    """Two phases of a few steps, with dropout."""
    settings = {
        "data.path": shop,
        "model.backbone": bert_folder,
        "model.dropout": 0.1,
        "recipe": "triples",
        "engine": "jax",
        "phases": 2,
        "model.max_tokens": 64,
        "train.validations": None,
        "train.patience": None,
        "serve": "model",
        "refit": "never",
        "train.max_steps": 6,
        "train.batch_size": 8,
        "train.learning_rate": 1e-3,
        "train.validate_every": 3,
        "train.checkpoint_every": 2,
        "train.log_every": 1,
    }
    return ["--config=uia_custom", *helpers.flags(settings)]


@pytest.fixture(scope="session")
def unitrec_flags(bart_folder, roberta_folder, bert_folder, shop):
    settings = {
        "data.path": shop,
        "data.candidates": 6,
        "model.backbone": bart_folder,
        "model.baseline_backbone": roberta_folder,
        "model.embedding_backbone": bert_folder,
        "model.local_layers": 1,
        "model.history_tokens": 128,
        "negatives": 2,
        "train.max_steps": 4,
        "train.batch_size": 8,
        "train.learning_rate": 1e-3,
        "train.log_every": 1,
        "evaluation.max_queries": 12,
    }
    return ["--config=unitrec_custom", *helpers.flags(settings)]


@pytest.fixture(scope="session")
def uia_run(uia_flags):
    """A finished workdir. Copy it before changing it."""
    return helpers.once(SCRATCH / "uia", lambda path: helpers.ok(*uia_flags, f"--workdir={path}"))


@pytest.fixture(scope="session")
def unitrec_run(unitrec_flags):
    return helpers.once(
        SCRATCH / "unitrec", lambda path: helpers.ok(*unitrec_flags, f"--workdir={path}")
    )


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput") and SCRATCH.name.startswith("rankjax-tests-"):
        shutil.rmtree(SCRATCH, ignore_errors=True)
