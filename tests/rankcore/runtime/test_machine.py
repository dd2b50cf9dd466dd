"""What a process makes of its machine: quotas, accelerators and their memory."""

import os
import types
from unittest import mock

import jax
import numpy as np
import pytest
import threadpoolctl

from benchmarks import memory
from rankcore.engines import jax as jax_engine
from rankcore.runtime import allocator, devices, machine
from rankcore.text import packing


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        (
            "4:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_a_containers_quota(membership, limits, cores, tmp_path, monkeypatch):
    for name, text in {**limits, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_cpu_quota", machine._cpu_quota.__wrapped__)
    monkeypatch.setattr(machine, "_visible_cores", lambda: 64)
    assert devices.cores() == cores
    with mock.patch.dict(os.environ, {"OMP_NUM_THREADS": "7"}, clear=True):
        machine.limit_threads()
        assert os.environ.get("PJRT_NPROC") == (str(cores) if cores < 64 else None)
        assert os.environ["OMP_NUM_THREADS"] == "7"


@pytest.mark.parametrize(("accelerator", "cores"), [("tpu", 4), (None, 96)])
def test_large_machines_keep_mallocs_arenas(accelerator, cores, monkeypatch):
    monkeypatch.setattr(machine, "accelerator", lambda: accelerator)
    monkeypatch.setattr(machine, "cores", lambda: cores)
    with mock.patch("ctypes.CDLL") as libc:
        allocator.keep_freed_memory()
    libc.assert_not_called()


def test_a_gpu_that_jax_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr(machine, "accelerator", lambda: None)
    assert "1 x CPU" in devices.describe(None) and "GPU" not in devices.describe(None)
    monkeypatch.setattr(machine, "accelerator", lambda: "gpu")
    assert "JAX_PLATFORMS=cpu hides it" in devices.describe(None)
    monkeypatch.delenv("JAX_PLATFORMS")
    assert "JAX cannot use it" in devices.describe(None) and "cuda12" in devices.describe(None)


@pytest.mark.parametrize(
    ("capability", "limit", "dtype", "tokens"),
    [("7.5", 11.8e9, "float32", 16384), ("10.0", 140e9, "bfloat16", 32768)],
)
def test_precision_and_chunks_follow_the_gpu(capability, limit, dtype, tokens, monkeypatch):
    gpu = types.SimpleNamespace(
        compute_capability=capability, memory_stats=lambda: {"bytes_limit": int(limit)}
    )
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(jax, "local_devices", lambda: [gpu])
    assert (devices.compute_dtype(None), devices.inference_tokens(None)) == (dtype, tokens)
    assert devices.compute_dtype("bfloat16") == "bfloat16"


@pytest.mark.parametrize(("gigabytes", "rows"), [(12, 16), (16, 28), (141, None)])
def test_uias_batch_is_cut_only_where_it_would_not_fit(gigabytes, rows):
    with memory.as_accelerator(gigabytes):
        assert memory.uia_step().loss.chunk_rows == rows


@pytest.mark.parametrize(("queries", "rows"), [(5, [1]), (9, [8]), (100, [64]), (5000, [512] * 2)])
def test_a_few_queries_do_not_pay_for_an_accelerators_chunk(queries, rows):
    texts = [packing.Text(np.arange(6))] * queries
    assert [len(chunk.tokens) for chunk, _ in jax_engine.chunks(texts, 32768)] == rows


@pytest.mark.parametrize("on_cpu", [True, False])
def test_a_checksum_is_each_arrays_bits_summed_in_32(on_cpu, monkeypatch):
    monkeypatch.setattr(devices, "on_cpu", lambda: on_cpu)
    tree = devices.replicate({"count": np.int32(7), "kernel": np.full((2, 3), -2, np.float32)})
    assert devices.checksum(tree) == [7, 6 * 0xC0000000 % 2**32]


@pytest.mark.parametrize(("cores", "own", "within"), [(2, 2, 1), (16, 1, 1)])
def test_blas_is_never_given_more_threads_and_gets_its_own_back(monkeypatch, cores, own, within):
    def threads():
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        return {each["num_threads"] for each in blas.info() if "numpy" in each["filepath"]}

    monkeypatch.setattr(machine, "cores", lambda: cores)
    with threadpoolctl.threadpool_limits(own, "blas"):
        first, second = machine.halved_blas(), machine.halved_blas()
        assert threads() == {within}
        for each in (first, second):  # As two threads may leave them.
            each.__exit__(None, None, None)
        assert threads() == {own}
