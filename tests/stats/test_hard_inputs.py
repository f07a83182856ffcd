"""Inputs on which a plain Gram product, or a plain formula, goes wrong."""

import numpy as np
import pandas as pd
import pytest
import torch

import dcorlab
from dcorlab import stats
from tests.stats import oracle


def _with_outlier(x):
    x[len(x) // 2] *= 1e7
    return x


HARD = {
    "offset 1000": lambda x: x + 1000,
    "offset 1e5": lambda x: x + 1e5,
    "tiny": lambda x: x * 1e-30,
    "huge": lambda x: x * 1e30,
    "far-apart clusters": lambda x: x + 3000 * (x[:, :1] > 0),
    "one outlier": _with_outlier,
    "repeated rows": lambda x: x[np.arange(len(x)) % 7],
    "sparse": lambda x: x * (x > 2),
    "rows of very different lengths": lambda x: x * np.exp(2 * x[:, :1]),
    "one huge column": lambda x: x * np.r_[1e6, np.ones(x.shape[1] - 1)],
    "one huge constant column": lambda x: np.c_[x, np.full(len(x), 1e20)],
}


@pytest.mark.parametrize("spoil", HARD.values(), ids=HARD)
def test_float32_gives_the_float64_answer(spoil):
    x, y, _ = oracle.dependent(200, d=24)
    x, y = spoil(x).astype(np.float32), y.astype(np.float32)
    for unbiased in (True, False):
        found = dcorlab.distance_correlation_sq(x, y, unbiased, tile=64).item()
        assert found == pytest.approx(oracle.dcor_sq(x, y, unbiased), abs=1e-5)


@pytest.mark.parametrize("spoil", HARD.values(), ids=HARD)
def test_float32_gives_the_float64_answer_for_each_dimension(spoil):
    z = spoil(oracle.dependent(120, d=4)[1]).astype(np.float32)
    with np.errstate(invalid="ignore"):
        expected = np.nan_to_num(oracle.each_dimension(z))
    np.testing.assert_allclose(dcorlab.dimension_dependence(z), expected, atol=1e-5)


def test_reduced_matmul_precision_in_the_callers_program_does_not_leak_in():
    x, y, _ = oracle.dependent(100, d=64, dtype=np.float32)
    matmul = torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        found = dcorlab.distance_correlation_sq(x, y).item()
    finally:
        matmul.fp32_precision = before
    assert found == pytest.approx(oracle.dcor_sq(x, y), abs=1e-4)


@pytest.mark.parametrize("measure", oracle.MEASURES)
@pytest.mark.parametrize("level", [0, 0.1])
def test_a_constant_layer_scores_zero_and_the_others_stand(measure, level):
    x, y, _ = oracle.dependent(40, dtype=np.float32)
    xs = [np.full((40, 9), level, np.float32), x]
    estimate, test = stats.estimate_similarity(xs, [y], measure), stats.similarity_test(xs, [y], measure)
    for values in (dcorlab.similarity_matrix(xs, [y], measure), estimate.value, test.statistic):
        assert values.tolist() == [[0], [pytest.approx(oracle.MEASURES[measure](x, y), abs=1e-5)]]
    assert [end[0, 0] for end in estimate.interval()] == [0, 0] and test.p_value[0, 0] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_with_no_distance_variance_score_zero_not_noise(dtype):
    y = oracle.dependent(50, dtype=dtype)[0]
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(50, 50)))
    for x in (np.eye(50), rotation, np.eye(50)[:, 3] * 0.7):
        assert dcorlab.distance_correlation_sq(x.astype(dtype), y) == 0
    assert dcorlab.dimension_dependence(np.c_[y, np.eye(50, dtype=dtype)[:, 3] / 3])[-1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("semi", [False, True])
def test_x_given_itself_is_zero(dtype, semi):
    x, y, _ = oracle.dependent(80, d=10, dtype=dtype)
    for same in (x, 3 * x[:, ::-1] + 1):
        assert dcorlab.partial_distance_correlation(x, y, same, semi=semi) == 0
        assert [end.item() for end in stats.estimate_correlation(x, y, same, semi).interval()] == [0, 0]


def test_a_constant_z_removes_nothing():
    x, y, _ = oracle.dependent(30)
    assert dcorlab.partial_distance_correlation(x, y, np.ones(30)).item() == pytest.approx(
        oracle.dcor_sq(x, y)
    )


def test_every_container_gives_the_same_value():
    x = np.random.default_rng(0).integers(0, 250, size=(20, 6))
    y = x[:, 0] > 100
    forms = [
        x.tolist(),
        x.astype(np.uint8),
        x.astype(">f8")[:, ::-1],
        np.broadcast_to(x, x.shape),
        x.reshape(20, 2, 3),
        pd.DataFrame(x).astype({0: "Int64", 1: float}),
        torch.tensor(x, dtype=torch.int16),
        torch.tensor(x).to_sparse(),
        list(torch.tensor(x)),
    ]
    for form in forms:
        found = dcorlab.distance_correlation_sq(form, pd.Series(y))
        assert found.dtype == torch.float64 and found.item() == pytest.approx(oracle.dcor_sq(x, y), abs=1e-12)


def test_strings_and_categoricals_are_classes_and_integers_are_quantities():
    x, y, _ = oracle.dependent(40)
    codes = (y[:, 0] > 0).astype(int) + (y[:, 1] > 0)
    names, one_hot = np.array(["fox", "10", "cat"])[codes], np.eye(3)[codes]
    for labels in (names, list(names), names.astype("S"), pd.Series(names), pd.Categorical(codes)):
        assert dcorlab.distance_correlation_sq(x, labels).item() == pytest.approx(oracle.dcor_sq(x, one_hot))
    frame = pd.DataFrame({"name": names, "size": y[:, 2], "kind": pd.Categorical(codes), "count": codes})
    expected = oracle.dcor_sq(x, np.c_[one_hot, y[:, 2], one_hot, codes])
    assert dcorlab.distance_correlation_sq(x, frame).item() == pytest.approx(expected)


GOOD = [1.0, 2, 3, 5, 8]
CALLS = {
    "y": lambda bad: dcorlab.distance_correlation(GOOD, bad),
    "x": lambda bad: dcorlab.independence_test(bad, GOOD),
    "z": lambda bad: dcorlab.partial_distance_correlation(GOOD, GOOD, bad),
    r"ys\[1\]": lambda bad: dcorlab.similarity_matrix([GOOD], [GOOD, bad]),
}
BAD = [
    [1, 2, np.nan, 4, 5],
    [1, np.inf, 3, 4, 5],
    [1, None, 3, 4, 5],
    pd.Series([1, pd.NA, 3, 4, 5], dtype="Int64"),
    np.ma.masked_equal(GOOD, 3),
    [1, 2, 3, 4],
    [],
    ["a", "b", None, "a", "b"],
    ["a", "b", 1.5, "a", "b"],
    [[1], [1, 2], [3], [4], [5]],
    np.ones((5, 0)),
    np.ones(5, dtype=complex),
    3.0,
]


@pytest.mark.parametrize("name", CALLS)
def test_unusable_input_is_a_value_error_that_names_the_argument(name):
    for bad in BAD:
        with pytest.raises(ValueError, match=rf"(^| ){name} "):
            CALLS[name](bad)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dcorlab.distance_correlation_sq([1, 2, 3], [1, 2, 4]), "x has 3 rows.*at least 4"),
        (lambda: dcorlab.dimension_dependence(np.ones((3, 2))), "z has 3 rows"),
        (lambda: dcorlab.dimension_dependence(GOOD), "z has one column"),
        (lambda: dcorlab.similarity_matrix([], [GOOD]), "xs is empty"),
        (lambda: dcorlab.similarity_matrix(np.ones((9, 9)), [GOOD]), r"write \[xs\]"),
        (lambda: dcorlab.similarity_matrix([GOOD], [GOOD], "cka_rfb"), "Did you mean 'cka_rbf'"),
        (lambda: dcorlab.similarity_matrix([GOOD], [GOOD], "mutual_knn"), "k is 10"),
        (lambda: dcorlab.distance_correlation(GOOD, GOOD, tile=-1), "tile is -1"),
        (lambda: dcorlab.independence_test(GOOD, GOOD, permutations=0), "permutations"),
        (lambda: stats.estimate_correlation(GOOD[:4], GOOD[:4]), "at least 5"),
        (lambda: stats.estimate_correlation(GOOD, GOOD).interval(95), "level"),
    ],
)
def test_other_misuse(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_classical_form_needs_only_two_rows():
    assert dcorlab.distance_correlation([1, 2], [5, 3]).item() == pytest.approx(1)
    assert dcorlab.distance_correlation([1, 2, 4], [5, 3, 9]).item() ** 2 == pytest.approx(
        oracle.dcor_sq([1, 2, 4], [5, 3, 9], unbiased=False)
    )


def test_a_whole_group_of_outliers_costs_no_digits():
    x, y, _ = oracle.dependent(40, dtype=np.float32)
    x[:2] += 1e5
    y[:2] += 1e5
    groups = np.maximum(np.arange(40), 1)
    expected = oracle.grouped_correlations(groups, [x, y])[0, 1]
    assert stats.distance_correlation_sq(x, y, groups=groups).item() == pytest.approx(expected, abs=1e-5)
