"""The CUDA path: interpreted and compiled anywhere, and run where there is a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import triton

from dcorlab import stats
from dcorlab.stats import _fused, _gpu, _kernels, _one_tile
from dcorlab.stats._fast_paths import fast_paths
from tests.stats import oracle

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def untried_kernels(monkeypatch):
    """CPU tensors pass for a GPU's, where the kernels cannot run."""
    monkeypatch.setattr(_gpu, "is_on_a_gpu", lambda points: True)
    monkeypatch.setattr(_gpu, "_FUSED_ROWS", 0)
    monkeypatch.setattr(_one_tile, "CPU_TILE", 0)  # so that few rows take a sweep too
    monkeypatch.setattr(_gpu, "_notices", [])
    _gpu.agrees.cache_clear()
    yield oracle.dependent(40, d=32, dtype=np.float32)[:2]
    _gpu.agrees.cache_clear()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
def test_every_fast_path_matches_its_formula(device):
    for path in fast_paths(device):
        torch.testing.assert_close(path.run(), path.oracle(), atol=path.tolerance, rtol=0, msg=path.name)


def test_kernels_are_tried_only_when_switched_on_and_say_when_they_fail(untried_kernels, monkeypatch, caplog):
    x, y = untried_kernels
    monkeypatch.delenv("DCORLAB_FUSED", raising=False)
    stats.distance_correlation_sq(x, y)
    assert not stats.kernel_notices()
    monkeypatch.setenv("DCORLAB_FUSED", "1")
    assert stats.distance_correlation_sq(x, y).item() == pytest.approx(oracle.dcor_sq(x, y), abs=1e-6)
    np.testing.assert_allclose(stats.dimension_dependence(x), oracle.each_dimension(x), atol=1e-5)
    assert caplog.text.count("plain torch does the work") == 2
    assert stats.kernel_notices()[0] in caplog.text


def test_a_kernel_that_disagrees_is_not_used(untried_kernels, monkeypatch):
    x, y = untried_kernels
    monkeypatch.setenv("DCORLAB_FUSED", "1")
    plain = _fused.CloudTiles
    monkeypatch.setattr(
        _fused.FusedTiles, "sums", lambda *given: [1.001 * part for part in plain.sums(*given)]
    )
    monkeypatch.setattr(_fused.FusedTiles, "shares", plain.shares)
    assert stats.distance_correlation_sq(x, y).item() == pytest.approx(oracle.dcor_sq(x, y), abs=1e-6)
    assert "not close" in stats.kernel_notices()[0]


@pytest.mark.slow
def test_the_kernels_match_the_oracle_in_the_interpreter():
    # Triton reads the switch when it is first imported, so this needs a process of its own.
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        Path(__file__).with_name("interpreted_kernels.py"),
    ]
    done = subprocess.run(
        command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "constants", "options"),
    [
        (_kernels.pair_kernel, {"KERNEL": "dcor", **_fused.PAIR}, _fused.LAUNCH),
        (_kernels.tile_kernel, {"KERNEL": "dcor", "MIRROR": True, **_fused.TILE}, _fused.LAUNCH),
        (_kernels.columns_kernel, _fused.COLUMNS, {}),
    ],
    ids=["pair", "tile", "columns"],
)
@pytest.mark.parametrize(
    ("capability", "kibibytes"), [(80, 163), (89, 99), (90, 227)]
)  # for one thread block
def test_the_kernels_compile_within_each_gpus_shared_memory(
    kernel, constants, options, capability, kibibytes, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = {
        int: "i32",
        float: "fp32",
        triton.language.tensor: "*fp32",
        triton.language.constexpr: "constexpr",
    }
    signature = {
        name: "*fp16" if name in ("x", "y", "tile", "mirrored") else types[kernel.fn.__annotations__[name]]
        for name in kernel.arg_names
    }
    # What a launch would find out: pointers are aligned, and padded widths are multiples of 16.
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(signature.items())
        if kind.startswith("*") or name in ("x_width", "y_width", "d", "size")
    }
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", capability, 32), options)
    assert compiled.asm["cubin"] and compiled.metadata.shared <= kibibytes * 1024
    assert (("wgmma" if capability == 90 else "mma.sync") in compiled.asm["ptx"]) == bool(options)


@needs_a_gpu
@pytest.mark.parametrize("count", [2, 6])
def test_on_a_gpu_the_fused_path_matches_float64(count, monkeypatch):
    monkeypatch.setenv("DCORLAB_FUSED", "1")
    torch.manual_seed(0)
    shared = torch.randn(9001, 100, device="cuda")
    xs = [(shared + torch.randn_like(shared)).relu() for _ in range(count)]
    for estimate in (stats.estimate_similarity, lambda xs: stats.estimate_dimension_dependence(xs[0])):
        found, expected = estimate(xs), estimate([x.double() for x in xs])
        torch.testing.assert_close(found.value, expected.value, atol=1e-5, rtol=0)
        torch.testing.assert_close(found.interval(), expected.interval(), atol=1e-5, rtol=0)
    assert not stats.kernel_notices()
