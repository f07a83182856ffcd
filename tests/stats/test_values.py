"""Values against R's energy package, the dcor package and plain float64 formulas."""

import doctest
import inspect

import numpy as np
import pytest
from sklearn.datasets import load_iris

import dcorlab
from dcorlab import stats
from tests.stats import oracle


def near(expected, tolerance=1e-7):
    return pytest.approx(expected, abs=tolerance, rel=0)


def test_iris_matches_energy():
    x, y, z = np.split(load_iris().data, 3)
    assert stats.distance_covariance(x, y).item() == near(0.1025086705)
    assert dcorlab.distance_correlation(x, y).item() == near(0.3060478655)
    assert stats.distance_covariance_sq(x, y).item() == near(-0.0027483513)
    assert dcorlab.distance_correlation_sq(x, y).item() == near(-0.0271709015)
    assert dcorlab.partial_distance_correlation(x, y, z).item() == near(-0.0272261064)


@pytest.mark.parametrize(
    ("x", "y", "classical", "unbiased"),
    [
        ([1, 2, 3, 4, 5], [1, 2, 9, 4, 4], 0.7626762424, 0.8164965809),
        (range(-10, 11), [x * x for x in range(-10, 11)], 0.4931789047, 0.1196384288),
    ],
)
def test_small_vectors_match_energy(x, y, classical, unbiased):
    assert dcorlab.distance_correlation(x, y).item() == near(classical)
    assert dcorlab.distance_correlation_sq(x, y).item() == near(unbiased)
    assert dcorlab.distance_correlation_sq(x, y, unbiased=False).item() == near(classical**2)


def test_thirty_thousand_integers_do_not_overflow():
    assert dcorlab.distance_correlation([1, 2, 3] * 10000, [10, 20, 5] * 10000).item() == near(0.7621991222)


@pytest.mark.parametrize("semi", [False, True])
def test_partial_is_the_cosine_of_the_projections(semi):
    x, y, z = oracle.dependent(60)
    expected = oracle.partial(x, y, z, semi)
    assert dcorlab.partial_distance_correlation(x, y, z, semi=semi).item() == near(expected, 1e-10)


def test_partial_covariance_is_the_product_of_the_projections():
    x, y, z = oracle.dependent(40)
    a, b, c = (oracle.u_centred(oracle.distances(sample)) for sample in (7 * x, y, z))
    expected = ((a - (a * c).sum() / (c * c).sum() * c) * b).sum() / (40 * 37)
    assert stats.partial_distance_covariance(7 * x, y, z).item() == near(expected, 1e-10)


@pytest.mark.parametrize("measure", oracle.MEASURES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 2e-6)])
def test_every_measure_matches_its_definition(measure, dtype, tolerance):
    x, y, z = oracle.dependent(90, d=12, dtype=dtype)
    expected = [[oracle.MEASURES[measure](a, b) for b in (y, z, x)] for a in (x, y)]
    found = dcorlab.similarity_matrix([x, y], [y, z, x], measure, tile=32)
    assert found.numpy().dtype == dtype
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-5)])
@pytest.mark.parametrize("d", [2, 3, 40])
def test_dimension_dependence_matches_a_loop_over_columns(d, dtype, tolerance):
    random = np.random.default_rng(d)
    z = np.tanh(random.normal(size=(70, d)) @ random.normal(size=(d, d))).astype(dtype)
    found = dcorlab.dimension_dependence(z, tile=32)
    np.testing.assert_allclose(found, oracle.each_dimension(z), atol=tolerance, rtol=0)


def test_docstring_examples_hold():
    modules = {inspect.getmodule(item) for item in vars(stats).values() if inspect.isfunction(item)}
    outcomes = [doctest.testmod(module) for module in {*modules, inspect.getmodule(stats.Estimate)}]
    assert sum(outcome.attempted for outcome in outcomes) > 30
    assert not any(outcome.failed for outcome in outcomes)
