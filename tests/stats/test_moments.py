import numpy as np
import pytest
import torch
from scipy.stats import entropy

from dcorlab.stats.moments import Moments, Scales, effective_rank, live_dimensions, mean_absolute_pearson


def noise(n, d, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=(n, d)))


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_the_figures_match_numpy(shape):
    z = (1000 + noise(*shape).cumsum(dim=1)).float()
    exact = z.double().numpy()
    singular = np.linalg.svd(exact - exact.mean(axis=0), compute_uv=False)
    assert effective_rank(z) == pytest.approx(np.exp(entropy(singular)))
    above = np.triu_indices(shape[1], 1)
    assert mean_absolute_pearson(z) == pytest.approx(np.abs(np.corrcoef(exact.T)[above]).mean())
    for scales in Scales.of(z), Moments.of(z).scales:
        assert scales.spread == pytest.approx(exact.var(axis=0).sum() ** 0.5)
        assert scales.norm == pytest.approx((exact**2).sum(axis=1).mean() ** 0.5)


def test_subtracting_rows_gives_the_moments_of_the_others():
    z = noise(30, 4)
    z[10:, 2] = 0.3
    left = Moments.of(z) - Moments.of(z[:10], z[0])
    torch.testing.assert_close(left.pearson(), Moments.of(z[10:]).pearson())
    assert not left.pearson()[2].any()


@pytest.mark.parametrize(
    ("scales", "live"),
    [([1e9, 1, 1], [1, 1, 1]), ([1, 1, 1e-9, 0], [1, 1, 0, 0]), ([0, 0], [0, 0]), ([1e-20, 1e-20], [1, 1])],
)
def test_a_column_in_larger_units_kills_no_other(scales, live):
    assert live_dimensions(noise(20, len(scales)) * torch.tensor(scales)).tolist() == live


@pytest.mark.parametrize(
    ("point", "spread", "collapsed"),
    [
        ([1.0] * 8, 1e-5, True),
        (list(range(-3, 5)), 3e-3, True),
        ([1.0] + [0] * 7, 1e-5, True),
        ([2.0] * 8, 0, True),
        ([1.0] * 8, 0.1, False),
        ([2020.0] + [0] * 7, 1, False),
        ([0.0] * 8, 1e-9, False),
    ],
)
def test_collapse_is_a_spread_far_below_the_norm(point, spread, collapsed):
    assert Scales.of((torch.tensor(point) + spread * noise(50, 8)).float()).is_collapsed is collapsed
