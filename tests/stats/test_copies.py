"""Copies are found and grouped, and rows that only look alike are not."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_wine

from dcorlab import stats
from tests.stats import oracle

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape)


def crops(n, d, copies, noise):
    return np.tile(normal(n, d), (copies, 1)) + noise * normal(n * copies, d)


def clusters(n, count, d):
    return 100 * normal(count, d)[random.integers(count, size=n)] + normal(n, d) / 100


def with_copies(x, count):
    return np.vstack([x, x[:count]])


REPEATED = {
    "listed twice": ([crops(100, 256, 2, 0), crops(100, 256, 2, 0)], 200),
    "five crops": ([crops(100, 64, 5, 0.3)], 500),
    "float32 with labels": ([np.tile(np.arange(100) % 3, 2), crops(100, 16, 2, 0.01).astype("f")], 200),
    "three columns": ([crops(100, 3, 2, 0)], 200),
    "one column": ([crops(100, 1, 2, 0), crops(100, 1, 2, 0)], 200),
    "a few among many": ([with_copies(normal(5000, 32), 37)], 74),
    "within clusters": ([with_copies(clusters(400, 4, 32), 30)], 60),
    "measurements": ([np.tile(load_wine().data, (2, 1))], 356),
    "a few near copies among many": ([with_copies(normal(20_000, 32), 32) + normal(20_032, 32) / 100], 64),
    "many near copies among many": ([crops(2000, 64, 3, 0.1)], 6000),
    "beside one huge column": ([crops(100, 32, 2, 0.01) * np.r_[1000, np.ones(31)]], 200),
    "thirty of each": ([crops(40, 16, 30, 0)], 1200),
    "ten of each, nearly": ([crops(30, 16, 10, 0.001)], 300),
    "twenty of each, nearly": ([crops(50, 16, 20, 0.001)], 1000),
    "one blank picture": ([np.vstack([normal(200, 16), np.ones((100, 16))])], 100),
    "binary codes": ([with_copies(normal(300, 128) > 0, 20)], 40),
}
INDEPENDENT = {
    **{f"{d} columns": [normal(1500, d)] for d in (1, 2, 3, 8, 300)},
    "a curve in many columns": [np.sin(normal(600, 1) * normal(1, 50))],
    "one-hot": [np.eye(100)[np.arange(400) % 100], np.arange(400) % 7],
    "many classes, wide": [np.eye(300)[np.arange(600) % 300]],
    "class vectors": [normal(100, 64)[np.arange(300) % 100], normal(300, 1)],
    "counts": [random.poisson(3, (800, 4)), random.poisson(3, 800)],
    "log counts": [np.log1p(random.poisson(20, (800, 2)))],
    "one column of log counts": list(np.log1p(random.poisson(300, (2, 2000)))),
    "rotated counts": [random.poisson(3, (800, 3)) @ normal(3, 3), random.poisson(3, 800)],
    "integers": [random.integers(200, size=600)],
    "rounded": [normal(2000, 2).round(1), normal(2000).round(2)],
    "half precision": [normal(5000).astype(np.float16)],
    "sparse": [np.maximum(normal(600, 6) - 1, 0)],
    "tags": [random.random((500, 30)) < 0.05],
    "two outliers": [np.vstack([1e5 + 0.3 * normal(2, 4), normal(400, 4)])],
    "heavy tails": [random.standard_cauchy((800, 20))],
    "few rows of a few classes": [normal(10, 64)[np.repeat(np.arange(10), [2, 2, 3, 5, 5, 6, 6, 7, 7, 7])]],
    "ratings": [(3 + normal(500, 1) + normal(500, 6) / 2).round().clip(1, 5)],
    "a few class vectors": [normal(20, 16)[np.arange(1000) % 20]],
    "small classes beside their labels": [crops(100, 32, 5, 0.2), np.arange(500) % 100],
    "many clusters": [normal(60, 32)[np.arange(6000) % 60] + normal(6000, 32) / 4],
    "many rows in a plane": [normal(6000, 2)],
    "constant": [np.ones((50, 4))],
    **{f"{count} tight clusters": [clusters(300, count, 32).astype("f")] for count in (3, 10, 20)},
}


@pytest.mark.parametrize(("samples", "count"), REPEATED.values(), ids=REPEATED)
def test_repeats_are_counted(samples, count):
    assert stats.repeated_rows(*samples) == count


@pytest.mark.parametrize("samples", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_not(samples):
    assert stats.repeated_rows(*samples) == 0


def test_each_copy_gets_the_group_of_its_original(tmp_path):
    x = normal(3000, 48)
    sources = np.r_[np.arange(3000), random.integers(3000, size=200)]
    noise = normal(3200, 48) / 50 * (np.arange(3200) >= 3100)[:, None]
    np.save(tmp_path / "x.npy", (x[sources] + noise).astype(np.float16))
    np.testing.assert_array_equal(stats.find_copies(np.load(tmp_path / "x.npy", mmap_mode="r")), sources)


def test_a_few_near_copies_among_few_rows_are_all_found():
    sources = np.r_[np.arange(100), np.arange(20) % 10]
    for _ in range(10):
        np.testing.assert_array_equal(
            stats.find_copies(normal(100, 16)[sources] + normal(120, 16) / 100), sources
        )


def test_a_tight_class_is_no_copy_but_an_equal_row_is():
    x, classes = with_copies(crops(100, 32, 5, 0.1), 3), np.r_[np.arange(500) % 100, 0, 1, 2]
    np.testing.assert_array_equal(stats.find_copies(x), classes)
    np.testing.assert_array_equal(stats.find_copies(x, classes=classes), np.arange(503) % 500)


def test_copies_are_found_in_distances_too_but_ties_on_a_grid_are_none():
    distances = oracle.distances(crops(40, 8, 2, 0))
    np.testing.assert_array_equal(stats.find_copies(distances, metric="precomputed"), np.arange(80) % 40)
    assert stats.find_copies(oracle.distances(random.poisson(3, (150, 3))), metric="precomputed") is None


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y, **how: stats.independence_test(x, y, **how).p_value,
        lambda x, y, **how: stats.estimate_correlation(x, y, **how).left_out,
        lambda x, y, **how: stats.similarity_test([x], [y], **how).p_value,
        lambda x, y, **how: stats.estimate_similarity([x], [y], **how).left_out,
        lambda x, y, **how: stats.estimate_dimension_dependence(x, **how).left_out,
    ],
)
def test_estimates_and_tests_take_copies_as_groups_and_say_so(call):
    x, y = crops(20, 16, 2, 0), crops(20, 16, 2, 0)
    with pytest.warns(stats.RepeatedRowsWarning, match="40 of the 40 rows.*20 independent") as caught:
        found = call(x, y)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(found, call(x, y, groups=np.arange(40) % 20))


def test_the_bare_formula_and_rows_declared_independent_count_every_copy():
    x, y = crops(20, 16, 2, 0), crops(20, 16, 2, 0)
    with warnings.catch_warnings(action="error"):
        found = stats.distance_correlation_sq(x, y), stats.estimate_correlation(x, y, groups=range(40)).value
    np.testing.assert_allclose(found, oracle.dcor_sq(x, y), rtol=1e-6)
