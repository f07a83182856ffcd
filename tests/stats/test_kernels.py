"""The CUDA path: interpreted and compiled anywhere, and run where there is a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dcorlab import stats
from dcorlab.stats import _gpu
from tests.stats import oracle

triton = pytest.importorskip("triton")


def test_the_kernels_match_the_oracle_in_the_interpreter():
    # Triton reads the switch when it is first imported, so this needs a process of its own.
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("interpreted_kernels.py")]
    done = subprocess.run(
        command, env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("name", "constants"),
    [
        ("_finish_kernel", {"KERNEL": "dcor", "MIRROR": True, "BLOCK": 64}),
        ("_products_kernel", {"SAMPLES": 2, "BLOCK": 512}),
        ("_products_kernel", {"SAMPLES": 32, "BLOCK": 64}),
        ("_columns_kernel", {"ROWS": 16, "COLUMNS": 64, "CHUNK": 256}),
    ],
)
def test_the_kernels_compile_for_hopper(name, constants, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(_gpu.kernels(), name)
    types = {int: "i32", triton.language.tensor: "*fp32", triton.language.constexpr: "constexpr"}
    signature = {
        argument: "*i32" if argument == "is_gram" else types[kernel.fn.__annotations__[argument]]
        for argument in kernel.arg_names
    }
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32))
    assert compiled.asm["cubin"] and "sm_90" in compiled.asm["ptx"]


def test_a_kernel_that_cannot_run_leaves_the_work_to_plain_torch(monkeypatch, caplog):
    monkeypatch.setattr(_gpu, "worth_fusing", lambda points: len(points) == 40)  # but these are on the CPU
    x, y, _ = oracle.dependent(40, d=32, dtype=np.float32)
    assert stats.distance_correlation_sq(x, y).item() == pytest.approx(oracle.dcor_sq(x, y), abs=1e-6)
    np.testing.assert_allclose(stats.dimension_dependence(x), oracle.each_dimension(x), atol=1e-5)
    assert caplog.text.count("plain torch does the work") == 2


def test_a_kernel_that_disagrees_is_not_used():
    assert not _gpu.agrees(lambda: (torch.ones(3), torch.ones(3) * 1.001))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("count", [2, 6])
def test_on_a_gpu_the_fused_path_is_taken_and_matches_float64(count, caplog):
    torch.manual_seed(0)
    shared = torch.randn(9001, 100, device="cuda")
    xs = [(shared + torch.randn_like(shared)).relu() for _ in range(count)]
    for estimate in (stats.estimate_similarity, lambda xs: stats.estimate_dimension_dependence(xs[0])):
        found, expected = estimate(xs), estimate([x.double() for x in xs])
        torch.testing.assert_close(found.value, expected.value, atol=1e-5, rtol=0)
        torch.testing.assert_close(found.interval(), expected.interval(), atol=1e-5, rtol=0)
    assert "plain torch does the work" not in caplog.text
