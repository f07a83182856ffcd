"""Leave-one-out values against brute force, coverage and p-values in seeded simulations."""

import numpy as np
import pytest
import torch
from scipy.stats import chi2, kstest

import dcorlab
from dcorlab import stats
from dcorlab.stats import _permutations
from tests.stats import oracle


def without_each_row(statistic, *samples):
    return np.array(
        [statistic(*(np.delete(s, row, axis=0) for s in samples)) for row in range(len(samples[0]))]
    )


def gaussians(random, n, d, rho):
    x = random.normal(size=(n, d))
    return x, rho * x + np.sqrt(1 - rho**2) * random.normal(size=(n, d))


@pytest.mark.parametrize("measure", ["dcor", "cka_linear", "mutual_knn"])
def test_leave_one_out_values_are_exact(measure):
    x, y, z = oracle.dependent(30)
    estimate = stats.estimate_similarity([x], [z, y], measure, tile=8)[0, 1]
    assert estimate.value.item() == pytest.approx(oracle.MEASURES[measure](x, y))
    np.testing.assert_allclose(
        estimate.left_out, without_each_row(oracle.MEASURES[measure], x, y), atol=1e-10
    )


@pytest.mark.parametrize("semi", [False, True])
def test_partial_values_and_differences_are_left_out_exactly(semi):
    x, y, z = oracle.dependent(20)
    difference = stats.estimate_correlation(x, y, z, semi) - stats.estimate_correlation(z, y)
    expected = without_each_row(lambda x, y, z: oracle.partial(x, y, z, semi) - oracle.dcor_sq(z, y), x, y, z)
    np.testing.assert_allclose(difference.left_out, expected, atol=1e-10)
    assert difference.standard_error.item() == pytest.approx(np.sqrt(19 * expected.var()))


@pytest.mark.parametrize("first_column", [1, 1000])
def test_dimensions_are_left_out_exactly(first_column):
    z = oracle.dependent(20)[1] * [first_column, 1, 1, 1]
    estimate = stats.estimate_dimension_dependence(z, tile=8)
    np.testing.assert_allclose(estimate.left_out, without_each_row(oracle.each_dimension, z), atol=1e-8)


def test_influence_finds_the_row_that_breaks_the_pattern():
    x = np.linspace(-1, 1, 40)
    y = np.r_[1.0, x[1:]]
    assert stats.estimate_correlation(x, y).influence.argmin() == 0


def test_identical_samples_have_a_point_interval_and_no_difference():
    x, y, _ = oracle.dependent(50, d=20, dtype=np.float32)
    r = stats.estimate_similarity([x, 3 * x[:, ::-1], y])
    np.testing.assert_allclose(r[0, 1].interval(), 1, atol=1e-5)
    np.testing.assert_allclose((r[0, 2] - r[1, 2]).interval(), 0, atol=1e-5)


def test_the_variances_of_batches_add():
    batches = [stats.estimate_correlation(*oracle.dependent(n, seed=n)[:2]) for n in (60, 120)]
    mean = stats.mean_of_batches(batches)
    assert mean.value.item() == pytest.approx(batches[0].value / 3 + 2 * batches[1].value / 3)
    expected = np.hypot(batches[0].standard_error.item() / 3, 2 * batches[1].standard_error.item() / 3)
    assert mean.standard_error.item() == pytest.approx(expected, rel=0.01)


# The population R of a bivariate normal: Székely, Rizzo and Bakirov 2007, theorem 7.
@pytest.mark.parametrize(("rho", "population"), [(0.5, 0.454127), (0.9, 0.868178)])
def test_intervals_cover_the_population_value(rho, population):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):  # ten independent pairs to a call
        x, y = gaussians(random, 80, 10, rho)
        low, high = stats.estimate_similarity(list(x.T), list(y.T)).interval()
        covered.extend((low.diagonal() < population**2) & (population**2 < high.diagonal()))
    assert 0.92 <= np.mean(covered) <= 0.98


def test_intervals_cover_a_small_partial_value():
    random, covered = np.random.default_rng(0), []

    def common_cause(n):
        z, *noises = random.normal(size=(3, n, 1))
        return z + noises[0], z + noises[1], z

    population = np.mean([stats.partial_distance_correlation(*common_cause(2000)).item() for _ in range(10)])
    for _ in range(100):  # five independent triples to a call
        r = stats.estimate_similarity([sample for _ in range(5) for sample in common_cause(50)])
        ends = [r.partial(first, first + 1, first + 2).interval() for first in range(0, 15, 3)]
        covered.extend(low < population < high for low, high in ends)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_a_partial_value_that_z_explains_keeps_the_jackknifes_width():
    z, *noises = np.random.default_rng(0).normal(size=(3, 400, 2))
    estimate = stats.estimate_correlation(z + noises[0], z + noises[1], z)
    low, high = estimate.interval()
    for reach in (estimate.value - low, high - estimate.value):
        assert reach.item() == pytest.approx(1.96 * estimate.standard_error.item(), rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("shared_from", [0, 2**24])
def test_null_p_values_are_uniform(shared_from, monkeypatch):
    monkeypatch.setattr(_permutations, "_SHARED_FROM_ENTRIES", shared_from)
    random = np.random.default_rng(0)
    p = [dcorlab.independence_test(*gaussians(random, 15, 3, 0), 99, seed).p_value for seed in range(400)]
    assert kstest(np.array(p) - random.uniform(0, 0.01, 400), "uniform").pvalue > 0.01


def test_a_heatmap_of_noise_is_seldom_significant_anywhere():
    random, alarms = np.random.default_rng(0), []
    for seed in range(200):
        xs, ys = random.normal(size=(2, 4, 15, 2))
        alarms.append(stats.similarity_test(xs, ys, permutations=99, seed=seed).p_value.min() <= 0.1)
    assert 0.05 <= np.mean(alarms) <= 0.15  # cell by cell it would be 0.81


@pytest.mark.parametrize("measure", oracle.MEASURES)
@pytest.mark.parametrize("whole_matrices", [True, False])
def test_each_permutation_moves_all_layers_together(measure, whole_matrices, monkeypatch):
    if not whole_matrices:
        monkeypatch.setattr(_permutations, "_WHOLE_MATRIX_ENTRIES", 0)
    x, y, z = oracle.dependent(25)
    test = stats.similarity_test([x], [y, z], measure, permutations=3, seed=5, method="permutation")
    generator = torch.Generator().manual_seed(5)
    orders = [torch.randperm(25, generator=generator).numpy() for _ in range(3)]
    expected = [[[oracle.MEASURES[measure](x, other[order]) for other in (y, z)]] for order in orders]
    np.testing.assert_allclose(test.permuted, expected, atol=1e-10)


@pytest.mark.parametrize("groups", [None, np.arange(24) // 2])
def test_shared_shuffles_are_real_permutations(groups, monkeypatch):
    monkeypatch.setattr(_permutations, "_SHARED_FROM_ENTRIES", 0)
    x, y, z = oracle.dependent(24)
    test = stats.similarity_test([x, z], [y, z], permutations=8, seed=2, groups=groups)
    generator, members = (
        torch.Generator().manual_seed(2),
        np.arange(24).reshape(-1, 1 if groups is None else 2),
    )
    of_y, of_x = (
        [
            members.ravel(),
            *(members[torch.randperm(len(members), generator=generator)].ravel() for _ in range(2)),
        ]
        for _ in "yx"
    )
    grid = [stats.similarity_matrix([x[a], z[a]], [y[b], z[b]], groups=groups) for a in of_x for b in of_y]
    np.testing.assert_allclose(test.statistic, grid[0])
    np.testing.assert_allclose(test.permuted.sort(dim=0).values, np.sort(grid[1:], axis=0), atol=1e-10)


def test_estimates_and_tests_display_their_numbers():
    x, y, z = oracle.dependent(30)
    estimate, test = stats.estimate_similarity([x], [y, z]), stats.similarity_test([x], [y, z])
    cell = "{:.4g} [{:.4g}, {:.4g}]".format(estimate.value[0, 1], *estimate[0, 1].interval())
    for shown in (estimate, estimate[0], estimate[0, 1]):
        assert cell in repr(shown) and cell in shown._repr_html_()
    assert "(p = 0.001)</td>" in test._repr_html_() and "999 permutations, corrected for 2 cells" in repr(
        test
    )


def test_a_parabola_is_found_with_the_smallest_p_value():
    x = np.linspace(-1, 1, 100)
    test = dcorlab.independence_test(x, x**2)
    assert test.statistic.item() == pytest.approx(oracle.dcor_sq(x, x**2))
    assert (test.p_value.item(), test.method) == (0.001, "permutation")


def test_tied_permutations_count_against_significance():
    # A third of all orders split four rows into the same two pairs.
    test = dcorlab.independence_test([0, 0, 1, 1], [0.1, 0.1, 0.7, 0.7], permutations=2999)
    assert test.p_value.item() == pytest.approx(1 / 3, abs=0.03)


def test_large_samples_get_the_chi_square_test():
    x, y = gaussians(np.random.default_rng(0), 1100, 2, 0.12)
    test = dcorlab.independence_test(x, y)
    assert test.method == "chi2"
    assert test.p_value.item() == pytest.approx(chi2.sf(1100 * oracle.dcor_sq(x, y) + 1, df=1))
    assert stats.similarity_test([x], [y, x]).p_value[0, 0].item() == pytest.approx(2 * test.p_value.item())
