import numpy as np
import pytest
import torch
from scipy import linalg, spatial
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

from dcorlab.base.errors import InputError
from dcorlab.stats import similarity_and_shuffled, similarity_matrix
from tests.stats import oracle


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


def cknna(x, y, k=10):
    """With whole matrices, as Huh et al. compute it."""
    units = (values / np.linalg.norm(values, axis=1, keepdims=True) for values in (x, y))
    first, second = (values @ values.T - 9 * np.eye(len(x)) for values in units)

    def on_shared_neighbors(a, b):
        shared = ((-a).argsort().argsort() < k) & ((-b).argsort().argsort() < k)
        return oracle.hsic(a * shared, b * shared)

    spread = on_shared_neighbors(first, first) * on_shared_neighbors(second, second)
    return on_shared_neighbors(first, second) / np.sqrt(spread)


ORACLES = {"cknna": cknna, "procrustes": procrustes, "svcca": svcca, "pwcca": pwcca, "rsa": rsa}


def related(n=80, widths=(9, 6), seed=0):
    random = np.random.default_rng(seed)
    common = random.normal(size=(n, 3))
    return [
        (common @ random.normal(size=(3, d)) + random.normal(size=(n, d))) * 0.6 ** np.arange(d) + 5
        for d in widths
    ]


@pytest.mark.parametrize("measure", ORACLES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
def test_each_measure_matches_another_implementation_both_ways(measure, dtype, tolerance):
    x, y = related()
    points = [torch.tensor(values, dtype=dtype) for values in (x, y, 0 * x)]
    expected = [[1, ORACLES[measure](x, y), 0], [ORACLES[measure](y, x), 1, 0]]
    np.testing.assert_allclose(similarity_matrix(points[:2], points, measure), expected, atol=tolerance)


@pytest.mark.parametrize("measure", ORACLES)
def test_the_shuffled_value_is_what_unrelated_rows_score(measure):
    x, y = related(60, (12, 12))
    random = np.random.default_rng(1)
    expected = np.mean([ORACLES[measure](x, random.permutation(y)) for _ in range(50)])
    value, shuffled = similarity_and_shuffled([x], [y], measure)
    assert shuffled.item() == pytest.approx(expected, abs=0.03)
    assert value.item() == pytest.approx(ORACLES[measure](x, y))


def test_tied_distances_share_their_rank():
    x, y = (values.round() for values in related(widths=(2, 2)))
    assert similarity_matrix([x], [y], "rsa") == pytest.approx(rsa(x, y))


def test_a_dead_or_copied_column_is_no_canonical_direction():
    x, y = related()
    wider = torch.tensor(np.c_[y, y[:, 0], np.ones(len(y))])
    assert similarity_matrix([x], [wider], "pwcca") == pytest.approx(pwcca(x, y))


def test_rsa_refuses_more_rows_than_it_can_rank():
    with pytest.raises(InputError, match="at most 10,000"):
        similarity_matrix([torch.arange(10_001.0)], measure="rsa")
