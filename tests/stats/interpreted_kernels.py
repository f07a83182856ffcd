"""The Triton kernels against the oracle. `test_kernels.py` runs this file in Triton's interpreter."""

import numpy as np
import pytest
import torch

from dcorlab import stats
from dcorlab.stats import _fused, _gpu
from tests.stats import oracle


@pytest.fixture(autouse=True)
def fused_on_the_cpu(monkeypatch):
    # Only CUDA multiplies float16 into float32. Widening first gives the same exact products.
    monkeypatch.setattr(_fused, "_gram", lambda a, b, out: torch.mm(a.float(), b.float().T, out=out))
    monkeypatch.setattr(_gpu, "worth_fusing", lambda points: points.dtype == torch.float32)
    monkeypatch.setattr(_gpu, "agrees", lambda *trial: True)


def samples(count, n):
    """Values that float16 holds exactly once centred, but for the last: narrow, with repeated rows."""
    random = np.random.default_rng(count)
    shared = random.integers(-40, 40, size=(n, 35))
    wide = [shared + random.integers(-40, 40, size=(n, 35)) for _ in range(count - 1)]
    return [sample.astype(np.float32) for sample in (*wide, shared[:, :1] // 10 / 3)]


@pytest.mark.parametrize(("count", "n", "tile", "measure"), [(2, 75, 70, "dcor"), (5, 21, 16, "cka_linear")])
def test_values_and_leave_one_out_values(count, n, tile, measure):
    xs, statistic = samples(count, n), oracle.MEASURES[measure]
    estimate = stats.estimate_similarity(xs, measure=measure, tile=tile)
    np.testing.assert_allclose(estimate.value, [[statistic(a, b) for b in xs] for a in xs], atol=1e-5)
    left_out = [statistic(np.delete(xs[0], row, axis=0), np.delete(xs[-1], row, axis=0)) for row in range(n)]
    np.testing.assert_allclose(estimate.left_out[:, 0, -1], left_out, atol=1e-5)


def test_the_classical_form_and_the_rbf_kernel():
    x, y, z = samples(3, 20)
    found = stats.distance_correlation_sq(x, z, unbiased=False, tile=16).item()
    assert found == pytest.approx(oracle.dcor_sq(x, z, unbiased=False), abs=1e-5)
    # Dividing by the bandwidth makes float16 round, and 20 rows do not average that out.
    found = stats.similarity_matrix([x], [y], "cka_rbf").item()
    assert found == pytest.approx(oracle.MEASURES["cka_rbf"](x, y), abs=2e-4)


def test_each_dimension(monkeypatch):
    monkeypatch.setattr(_fused, "_COLUMN_CHUNK", 8)
    z = np.hstack(samples(3, 19))
    estimate = stats.estimate_dimension_dependence(z, tile=17)
    np.testing.assert_allclose(estimate.value, oracle.each_dimension(z), atol=1e-5)
    np.testing.assert_allclose(estimate.left_out[18], oracle.each_dimension(z[:18]), atol=1e-5)


def test_the_trials_that_guard_the_kernels_pass(monkeypatch):
    gram = _fused._gram
    monkeypatch.undo()
    monkeypatch.setattr(_fused, "_gram", gram)
    assert _gpu.agrees(stats._sweep._fused_and_plain, torch.device("cpu"), 2, "dcor")
    assert _gpu.agrees(stats._dimensions._fused_and_plain, torch.device("cpu"))
