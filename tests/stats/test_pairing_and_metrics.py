import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances

from dcorlab import stats
from dcorlab.base.errors import InputError
from tests.stats import oracle

X, Y, _ = oracle.dependent(60)
IDS = [f"s{row}" for row in range(60)]


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def test_frames_series_and_groups_pair_by_index():
    x, y, groups = pd.DataFrame(X, IDS), pd.Series(Y[:, 0], IDS), pd.Series(np.arange(60) // 2, IDS)
    found = stats.estimate_similarity([x], [shuffled(y)], groups=groups[::-1]).value
    assert found == pytest.approx(stats.distance_correlation_sq(X, Y[:, 0], groups=np.arange(60) // 2).item())
    assert stats.distance_correlation_sq(x, shuffled(x), groups=range(60)) == pytest.approx(1)


@pytest.mark.parametrize("index", [range(60), range(1, 61)])
def test_an_index_that_counts_the_rows_is_no_id(index):
    found = stats.distance_correlation_sq(pd.DataFrame(X, index), pd.DataFrame(Y, IDS[::-1]))
    assert found == pytest.approx(oracle.dcor_sq(X, Y))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (IDS, [*IDS[1:], "other"], "y lacks 's0'; x lacks 'other'"),
        (range(60), range(59, -1, -1), "counts its rows"),
        (IDS, IDS[:30] * 2, "repeats 's0'"),
    ],
)
def test_indexes_that_do_not_pair_are_refused(first, second, cause):
    with pytest.raises(InputError, match=cause):
        stats.independence_test(pd.DataFrame(X, first), pd.DataFrame(Y, second))


def test_an_array_beside_frames_in_two_orders_is_refused():
    x = pd.DataFrame(X, IDS)
    with pytest.raises(InputError, match="z has none"):
        stats.partial_distance_correlation(x, shuffled(x), Y)


@pytest.mark.parametrize("measure", ["dcor", "cka_linear", "cka_rbf", "mutual_knn", "rsa"])
@pytest.mark.parametrize("options", [{}, {"block": 20}, {"groups": np.arange(60) // 2}])
def test_precomputed_distances_give_what_their_features_do(measure, options):
    expected = stats.similarity_test([X], [Y], measure, permutations=9, **options)
    metric = ["precomputed", "euclidean"]
    found = stats.similarity_test([cdist(X, X)], [Y], measure, permutations=9, metric=metric, **options)
    assert type(found.statistic) is torch.Tensor
    np.testing.assert_allclose([found.statistic, found.p_value], [expected.statistic, expected.p_value])


def test_distances_need_not_be_euclidean_and_pair_by_index():
    a, b = cdist(X, X, "chebyshev"), cdist(Y, Y, "cityblock")
    moved = shuffled(pd.DataFrame(b, IDS, IDS))
    found = stats.estimate_correlation(pd.DataFrame(a, IDS, IDS), moved[moved.index], metric="precomputed")
    assert found.value == pytest.approx(oracle.cosine(oracle.u_centred(a), oracle.u_centred(b)))
    assert found.left_out[0] == pytest.approx(oracle.cosine(*(oracle.u_centred(m[1:, 1:]) for m in (a, b))))


def test_cosine_is_the_distance_between_directions():
    chords = [np.sqrt(2 * cdist(sample, sample, "cosine").clip(0)) for sample in (X, Y)]
    lengths = np.logspace(-200, 200, 60)[:, None]
    found = stats.distance_correlation_sq(X * lengths, Y, metric="cosine")
    assert found == pytest.approx(oracle.cosine(*map(oracle.u_centred, chords)), abs=1e-6)


@pytest.mark.parametrize(
    ("sample", "metric", "cause"),
    [
        (pairwise_distances(X.astype("f"), metric="cosine"), "euclidean", "precomputed"),
        (torch.cdist(*torch.tensor(X).float().expand(2, 60, 3)), "cosine", "precomputed"),
        (np.corrcoef(Y), "euclidean", "similarities"),
        (np.corrcoef(Y), ["precomputed", "euclidean"], "no distance matrix"),
        (X, "precomputed", r"\[n, n\]"),
        (X, "cosin", "Did you mean 'cosine'"),
        (X, ["cosine"], "each of the 2"),
    ],
)
def test_a_sample_that_contradicts_its_metric_is_refused(sample, metric, cause):
    with pytest.raises(InputError, match=cause):
        stats.distance_correlation_sq(sample, Y, metric=metric)


@pytest.mark.parametrize("sample", [np.eye(60), np.zeros((60, 60)), np.abs(oracle.dependent(60, d=60)[0])])
def test_square_features_are_features(sample):
    stats.refuse_distance_matrix(sample, "x")
    assert stats.distance_correlation_sq(sample, Y).isfinite()
