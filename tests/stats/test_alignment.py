import numpy as np
import pytest
import torch
from scipy import linalg, spatial
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

from dcorlab.base.errors import InputError
from dcorlab.stats._alignment import MEASURES, alignment_and_shuffled, alignment_values


def procrustes(x, y):
    width = max(x.shape[1], y.shape[1])
    padded = [np.pad(values, [(0, 0), (0, width - values.shape[1])]) for values in (x, y)]
    return np.sqrt(1 - spatial.procrustes(*padded)[2])


def svcca(x, y):
    return np.cos(linalg.subspace_angles(*(PCA(0.99).fit_transform(values) for values in (x, y)))).mean()


def pwcca(x, y):
    """From the covariances' generalized eigenproblem."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    squares, directions = linalg.eigh(x.T @ y @ np.linalg.solve(y.T @ y, y.T @ x), x.T @ x)
    count = min(x.shape[1], y.shape[1])
    weights = np.abs((x @ directions[:, -count:]).T @ x).sum(axis=1)
    return np.average(np.sqrt(squares[-count:]), weights=weights)


def rsa(x, y):
    return spearmanr(pdist(x), pdist(y)).statistic


ORACLES = {"procrustes": procrustes, "svcca": svcca, "pwcca": pwcca, "rsa": rsa}


def related(n=80, widths=(9, 6), seed=0):
    random = np.random.default_rng(seed)
    common = random.normal(size=(n, 3))
    return [
        (common @ random.normal(size=(3, d)) + random.normal(size=(n, d))) * 0.6 ** np.arange(d) + 5
        for d in widths
    ]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_each_measure_matches_another_implementation_both_ways(measure, dtype, tolerance):
    x, y = related()
    points = [torch.tensor(values, dtype=dtype) for values in (x, y, 0 * x)]
    expected = [[1, ORACLES[measure](x, y), 0], [ORACLES[measure](y, x), 1, 0]]
    np.testing.assert_allclose(alignment_values(points, [0, 1], [0, 1, 2], measure), expected, atol=tolerance)


@pytest.mark.parametrize("measure", MEASURES)
def test_the_shuffled_value_is_what_unrelated_rows_score(measure):
    x, y = related(60, (12, 12))
    random = np.random.default_rng(1)
    expected = np.mean([ORACLES[measure](x, random.permutation(y)) for _ in range(50)])
    value, shuffled = alignment_and_shuffled([torch.tensor(x), torch.tensor(y)], [0], [1], measure)
    assert shuffled.item() == pytest.approx(expected, abs=0.03)
    assert value.item() == pytest.approx(ORACLES[measure](x, y))


def test_tied_distances_share_their_rank():
    x, y = (values.round() for values in related(widths=(2, 2)))
    assert alignment_values([torch.tensor(x), torch.tensor(y)], [0], [1], "rsa") == pytest.approx(rsa(x, y))


def test_a_dead_or_copied_column_is_no_canonical_direction():
    x, y = related()
    wider = torch.tensor(np.c_[y, y[:, 0], np.ones(len(y))])
    assert alignment_values([torch.tensor(x), wider], [0], [1], "pwcca") == pytest.approx(pwcca(x, y))


def test_rsa_refuses_more_rows_than_it_can_rank():
    with pytest.raises(InputError, match="at most 10,000"):
        alignment_values([torch.arange(10_001.0)[:, None]], [0], [0], "rsa")
