"""One column against one column, which is sorted instead of swept."""

import numpy as np
import pytest
import torch

from dcorlab import stats
from dcorlab.stats import _lines, _permutations
from tests.stats import oracle

SPOILS = {
    "plain": lambda x: x,
    "ties": np.round,
    "two values": lambda x: x > 0.5,
    "far from zero": lambda x: x + 1e9,
    "heavy tails": lambda x: 1 / x,
}


@pytest.fixture(autouse=True)
def sorted_at_any_size(monkeypatch):
    monkeypatch.setattr(_lines, "_ROWS_PER_SAMPLE", 0)
    monkeypatch.setattr(_permutations, "_SORTED_FROM_ROWS", 0)


def columns(n, spoil=SPOILS["plain"]):
    return [spoil(sample[:, 0]) for sample in oracle.dependent(n, d=1)]


@pytest.mark.parametrize("spoil", SPOILS.values(), ids=SPOILS)
@pytest.mark.parametrize("n", [31, 32, 33, 100])
def test_values_and_leave_one_out_values(spoil, n):
    x, y, z = columns(n, spoil)
    for unbiased in (True, False):
        found = stats.distance_correlation_sq(x, y, unbiased).item()
        assert found == pytest.approx(oracle.dcor_sq(x, y, unbiased), abs=1e-11)
    expected = [oracle.partial(*(np.delete(s, row) for s in (x, y, z))) for row in range(n)]
    np.testing.assert_allclose(stats.estimate_correlation(x, y, z).left_out, expected, atol=1e-9)


def test_a_lone_outlier_costs_no_digits_and_a_constant_scores_zero():
    x, y, _ = columns(50)
    expected = oracle.dcor_sq(np.r_[x, 10], np.r_[y, -10])
    assert stats.distance_correlation_sq(np.r_[x, 1e14], np.r_[y, -1e14]).item() == pytest.approx(expected)
    assert stats.distance_correlation_sq(np.full(50, 0.1), y) == 0


def test_gradients_and_permutations():
    x, y, _ = (torch.tensor(column, requires_grad=True) for column in columns(12))
    assert torch.autograd.gradcheck(stats.distance_correlation, (x, y), fast_mode=True)
    order = torch.randperm(12, generator=torch.Generator().manual_seed(3))
    expected = oracle.dcor_sq(x.detach(), y.detach()[order])
    assert stats.independence_test(x, y, 1, seed=3).permuted.item() == pytest.approx(expected)


def test_many_rows_give_the_value_of_the_few_that_they_repeat():
    x, y, _ = columns(50)
    rows = np.random.default_rng(0).permutation(300_000) % 50
    found = stats.distance_correlation_sq(x[rows], y[rows], unbiased=False).item()
    assert found == pytest.approx(oracle.dcor_sq(x, y, unbiased=False), abs=1e-10)
