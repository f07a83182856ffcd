"""The Triton kernels against the oracle. `test_kernels.py` runs this file in Triton's interpreter."""

import numpy as np
import pytest
import torch

from dcorlab import stats
from dcorlab.stats import _fused, _gpu, _one_tile
from dcorlab.stats._fast_paths import fast_paths
from tests.stats import oracle


@pytest.fixture(autouse=True)
def fused_on_the_cpu(monkeypatch):
    monkeypatch.setenv("DCORLAB_FUSED", "1")
    monkeypatch.setattr(_gpu, "is_on_a_gpu", lambda points: True)
    monkeypatch.setattr(_gpu, "_FUSED_ROWS", 0)
    monkeypatch.setattr(_one_tile, "CPU_TILE", 0)  # so that few rows take a sweep too
    monkeypatch.setattr(_fused, "_BAND", 256)
    yield
    assert not stats.kernel_notices()


def samples(widths, n):
    random = np.random.default_rng(0)
    shared = random.normal(size=(n, max(widths)))
    return [np.maximum(shared[:, :d] + random.normal(size=(n, d)), 0).astype(np.float32) for d in widths]


@pytest.mark.parametrize(
    ("widths", "measure"),
    [([40, 130], "dcor"), ([64, 33], "cka_rbf"), ([40, 64, 70], "dcor"), ([40, 5000, 32], "cka_linear")],
)
def test_values_and_leave_one_out_values(widths, measure, monkeypatch):
    xs = samples(widths, 300)
    expected = stats.estimate_similarity([x.astype(float) for x in xs], measure=measure)
    assert _gpu.agrees("cloud_trial", torch.device("cpu"), len(widths), measure)
    monkeypatch.setattr(_fused.CloudTiles, "stack", None)  # so that plain torch cannot answer
    found = stats.estimate_similarity(xs, measure=measure, tile=256)
    assert found.value[0, 1].item() == pytest.approx(oracle.MEASURES[measure](*xs[:2]), abs=3e-5)
    torch.testing.assert_close(found.value, expected.value, atol=3e-5, rtol=0)
    torch.testing.assert_close(found.influence, expected.influence, atol=1e-5, rtol=0)


def test_the_classical_form_and_a_constant_layer():
    x, y = samples([40, 50], 200)
    assert stats.distance_correlation(x, y).item() ** 2 == pytest.approx(
        oracle.dcor_sq(x, y, False), abs=3e-5
    )
    assert stats.similarity_matrix([x * 0, x], [y])[:, 0].tolist() == [
        0,
        pytest.approx(oracle.dcor_sq(x, y), abs=3e-5),
    ]


def test_each_dimension(monkeypatch):
    monkeypatch.setitem(_fused.COLUMNS, "CHUNK", 8)
    monkeypatch.setattr(_fused, "_COLUMN_TILE", 17)
    (z,) = samples([70], 19)
    z += np.random.default_rng(0).random(z.shape, "f")
    estimate = stats.estimate_dimension_dependence(z)
    np.testing.assert_allclose(estimate.value, oracle.each_dimension(z), atol=1e-5)
    np.testing.assert_allclose(estimate.left_out[18], oracle.each_dimension(z[:18]), atol=1e-5)


def test_the_listed_kernels_pass():
    paths = [path for path in fast_paths() if not path.default]
    assert len(paths) == 3
    for path in paths:
        torch.testing.assert_close(path.run(), path.oracle(), atol=path.tolerance, rtol=0)
