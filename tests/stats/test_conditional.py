import numpy as np
import pytest
import torch
from scipy.stats import pearsonr

from dcorlab.base.errors import InputError
from dcorlab.stats import estimate_correlation, independence_test
from dcorlab.stats._conditional import _flipped_correlations


def draws(seed, n=150, d=1):
    return np.random.default_rng(seed).normal(size=(3, n, d))


def p_value(x, y, z, **options):
    return float(independence_test(x, y, 99, given=z, **options).p_value)


def outcome(x, y, z, **options):
    try:
        return "rejected" if p_value(x, y, z, **options) <= 0.05 else "kept"
    except InputError as refusal:
        assert "samples are too few" in str(refusal)
        return "refused"


def test_the_statistic_is_the_squared_partial_correlation_of_the_flipped_residuals():
    z, x, y = torch.tensor(draws(0, 30))
    axes = torch.linalg.qr(torch.cat([torch.ones_like(z), z], dim=1)).Q

    def left(values):
        return values - axes @ (axes.T @ values)

    signs = torch.tensor([[1] * 30, [1, -1] * 15])
    found = _flipped_correlations(left(x), left(y), axes, signs, torch.arange(30))
    expected = [pearsonr(left(left(x) * row[:, None])[:, 0], left(y)[:, 0]).statistic ** 2 for row in signs]
    np.testing.assert_allclose(found, expected)


def test_a_common_cause_misleads_the_partial_value_but_not_the_test():
    misled, rejected = 0, 0
    for seed in range(30):
        z, first, second = draws(seed)
        x, y = (2 * z**2 + (0.3 + abs(z)) * noise for noise in (first, second))
        misled += bool(estimate_correlation(x, y, z).interval().low > 0)
        rejected += p_value(x, y, z) <= 0.05
    assert misled > 25 and rejected <= 3


@pytest.mark.parametrize("link", [np.positive, np.square, np.abs])
def test_dependence_beyond_the_common_cause_is_found(link):
    z, first, second = draws(0, d=3)
    assert p_value(np.sin(z) + first, np.sin(z) + link(first) + second / 2, z) == 0.01


@pytest.mark.parametrize("curve", [np.square, np.abs, np.sin])
def test_many_weak_causes_are_removed_together(curve):
    z, first, second = draws(1, 200, 32)
    assert p_value(2 * curve(z) + first, 2 * curve(z) + second, z) > 0.01


def test_groups_undo_repeated_samples():
    groups = np.tile(np.arange(60), 4)
    samples = (draws(seed, 60, 3) for seed in range(10))
    tests = [[side[groups] for side in (z[:, :1] + x, z[:, :1] + y, z[:, 0])] for z, x, y in samples]
    assert sum(outcome(*sides, groups=np.arange(240)) == "kept" for sides in tests[:4]) <= 1
    assert sum(outcome(*sides, groups=groups) == "kept" for sides in tests) >= 9


@pytest.mark.parametrize(
    ("n", "d", "cause"),
    [
        (200, 40, lambda z: z.sum(axis=1) ** 2 / 40 + z[:, 0]),
        (400, 12, lambda z: 2 * np.sin(z.sum(axis=1) * 0.6)),
        (400, 12, lambda z: 2 * z[:, :3].prod(axis=1)),
        (300, 2, lambda z: 2 * np.sign(np.sin(5 * z).prod(axis=1))),
    ],
    ids=["square of a mixture", "sine of a mixture", "product", "checkerboard"],
)
def test_a_cause_that_the_regressions_miss_gives_no_rejection(n, d, cause):
    z, first, second = draws(2, n, d)
    assert outcome(cause(z) + first[:, 0], cause(z) + second[:, 0], z) != "rejected"


def test_a_cause_that_a_network_can_learn_is_removed():
    z, first, second = draws(0, 1000, 12)
    cause = 2 * np.cos(z.sum(axis=1) * 0.5)
    assert outcome(cause + first[:, 0], cause + second[:, 0], z) == "kept"


def test_many_classes_can_be_given_since_nothing_of_them_is_missed():
    _, first, second = draws(0, 120)
    assert p_value(first, first + second, [f"class {row % 30}" for row in range(120)]) == 0.01


def test_what_z_determines_is_independent_and_classes_can_be_given():
    z, x, y = draws(0)
    assert p_value(3 * z, z + y, z) == 1
    classes = np.arange(150) % 3
    shift = 3 * (classes == 1)[:, None]
    assert p_value(x + shift, y + shift, np.array(["a", "b", "c"])[classes]) > 0.05


def test_a_condition_too_wide_for_the_sample_is_refused():
    z, x, y = draws(0, 40, 30)
    with pytest.raises(InputError, match="needs 60 independent samples"):
        p_value(x, y, z)
