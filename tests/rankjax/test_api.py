"""The Python API."""

import sys

import fsspec.implementations.local
import jax
import pytest

import rankjax
from rankjax import settings
from tests import helpers


def test_a_warm_query_does_not_compile(uia_run, unitrec_run, caplog):
    uia, unitrec = rankjax.load(uia_run), rankjax.load(unitrec_run)
    uia.search(["tea"]), unitrec.rank(["tent"], ["mug"])
    with jax.log_compiles():
        uia.search(["a much longer query about coffee"], k=50), uia.similar(["tea-1"])
        unitrec.rank(["red tent", "kettle"], ["tea", "stove"])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_warming_compiles_every_size_of_an_accelerators_chunks(uia_run, caplog):
    ranker = rankjax.load(uia_run, {"engine": "jax", "chunk_tokens": 4096})
    ranker._live.predictor.warm()
    with jax.log_compiles():
        for count in (1, 10, 50, 400):
            ranker.encode([f"green tea {number}" for number in range(count)], "search")
        assert "Compiling" not in caplog.text


def test_empty_batches_and_bare_strings(uia_run):
    ranker = rankjax.load(uia_run)
    assert ranker.search([]) == [] and ranker.encode([]).shape == (0, 16)
    with pytest.raises(rankjax.UserError, match="Pass a list"):
        ranker.search("tea")


def test_a_workdir_in_a_bucket(uia_flags, tmp_path, monkeypatch):
    """A folder stands in for the bucket. Orbax, with its own storage client, is not reached."""
    from etils.epath import backend, gpath

    class Bucket(fsspec.implementations.local.LocalFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return str(path).replace("gs://", "/")

    monkeypatch.setitem(sys.modules, "gcsfs", None)  # The real client cannot even be imported.
    monkeypatch.setattr(type(backend.fsspec_backend), "_get_filesystem", lambda *_: Bucket())
    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: False)
    run = tmp_path / "run"
    helpers.ok(*uia_flags, "--config.train.max_steps=0", f"--workdir=gs:/{run}")
    assert rankjax.load(f"gs:/{run}").search(["tea"]) == rankjax.load(run).search(["tea"])


def test_one_value_or_none_serves_where_a_key_takes_a_list():
    config = settings.load("shop", {"data.guest_ids": 0, "data.charges": None})
    assert (config.data.guest_ids, config.data.charges) == (("0",), ())
