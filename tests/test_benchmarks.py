"""The size benchmark runs. Its times are not checked."""

import os
import subprocess
import sys

import pytest

from tests import helpers

pytestmark = pytest.mark.slow


def test_the_size_benchmark_agrees_with_faiss(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.size", "--scales=0.002"],
        cwd=helpers.ROOT,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "the scores agree at every rank" in done.stdout
