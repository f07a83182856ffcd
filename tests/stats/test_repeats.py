"""Repeated rows are counted, and data that only look repeated are not."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_wine

from dcorlab import stats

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
    "integers": [random.integers(200, size=600)],
    "rounded": [normal(2000, 2).round(1), normal(2000).round(2)],
    "half precision": [normal(5000).astype(np.float16)],
    "sparse": [np.maximum(normal(600, 6) - 1, 0)],
    "tags": [random.random((500, 30)) < 0.05],
    "heavy tails": [random.standard_cauchy((800, 20))],
    "few rows of a few classes": [normal(10, 64)[np.repeat(np.arange(10), [2, 2, 3, 5, 5, 6, 6, 7, 7, 7])]],
    "constant": [np.ones((50, 4))],
    **{f"{count} tight clusters": [clusters(300, count, 32).astype("f")] for count in (3, 10, 20)},
}


@pytest.mark.parametrize(("samples", "count"), REPEATED.values(), ids=REPEATED)
def test_repeats_are_counted(samples, count):
    assert stats.repeated_rows(*samples) == count


@pytest.mark.parametrize("samples", INDEPENDENT.values(), ids=INDEPENDENT)
def test_independent_rows_are_not(samples):
    assert stats.repeated_rows(*samples) == 0


@pytest.mark.parametrize(
    "call",
    [
        stats.independence_test,
        stats.estimate_correlation,
        lambda x, y, **how: stats.similarity_test([x], [y], **how),
        lambda x, y, **how: stats.estimate_similarity([x], [y], **how),
        lambda x, y, **how: stats.estimate_dimension_dependence(x, **how),
    ],
)
def test_estimates_and_tests_warn_unless_given_groups(call):
    x, y = crops(20, 16, 2, 0), crops(20, 16, 2, 0)
    with pytest.warns(stats.RepeatedRowsWarning, match="40 of the 40 samples.*groups") as caught:
        call(x, y)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        call(x, y, groups=np.arange(40) % 20)
        call(x, y, groups=range(40))
        stats.distance_correlation_sq(x, y)
