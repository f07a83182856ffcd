"""`groups=` against plain enumeration of every draw, and its level and coverage in seeded simulations."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

from dcorlab import stats
from dcorlab.stats import _permutations
from tests.stats import oracle
from tests.stats.test_properties import each_loss, leaves

GROUPS = np.random.default_rng(0).permutation(np.repeat(np.arange(7), [1, 1, 2, 2, 3, 4, 5]))
SAMPLES = oracle.dependent(len(GROUPS))
# Every group split, some of them, blocks of mixed sizes, and one block.
each_tile = pytest.mark.parametrize("tile", [1, 2, 7, None])


def close(found, expected, tolerance=1e-10):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0)


def without_each_group(statistic, groups, *samples):
    kept = [groups != group for group in dict.fromkeys(groups)]
    return [statistic(*(sample[rows] for sample in samples), groups=groups[rows]) for rows in kept]


@pytest.fixture(scope="module")
def enumerated():
    x, y, _ = SAMPLES
    product = lambda x, y: (oracle.u_centred(oracle.distances(x)) * oracle.distances(y)).sum() / (7 * 4)  # noqa: E731
    return {
        "covariance": oracle.over_draws(product, GROUPS, x, y),
        "dcor": oracle.grouped_correlations(GROUPS, SAMPLES),
        "classical": oracle.grouped_correlations(GROUPS, SAMPLES, centre=oracle.double_centred),
        "cka_linear": oracle.grouped_correlations(GROUPS, SAMPLES, lambda s: oracle.distances(s) ** 2),
        "columns": [
            oracle.grouped_correlations(GROUPS, [x[:, c], np.delete(x, c, 1)])[0, 1] for c in range(3)
        ],
    }


@each_tile
def test_values_are_the_mean_over_all_draws(enumerated, tile):
    (x, y, z), how, r = SAMPLES, {"groups": GROUPS, "tile": tile}, enumerated["dcor"]
    close(stats.distance_covariance_sq(x, y, **how), enumerated["covariance"])
    close(stats.distance_correlation_sq(x, y, **how), r[0, 1])
    close(stats.distance_correlation(x, y, **how) ** 2, enumerated["classical"][0, 1])
    close(stats.dimension_dependence(x, **how), enumerated["columns"])
    for measure in ("dcor", "cka_linear"):
        close(stats.similarity_matrix(SAMPLES, measure=measure, **how), enumerated[measure])
    semi = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt(1 - r[0, 2] ** 2)
    close(stats.partial_distance_correlation(x, y, z, semi=True, **how), semi)


@each_loss
def test_repeating_rows_within_their_groups_changes_nothing(loss):
    case = [torch.tensor(sample) for sample in oracle.dependent(20)]
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(20), np.arange(20) % 4 + 1))
    close(loss(*(sample[rows] for sample in case), groups=rows), loss(*case), 1e-9)


@each_loss
@pytest.mark.parametrize("tile", [2, 7])
def test_gradcheck(loss, tile):
    assert torch.autograd.gradcheck(partial(loss, groups=GROUPS, tile=tile), leaves(SAMPLES), fast_mode=True)


@each_tile
def test_each_group_is_left_out_exactly(tile):
    x, y, z = SAMPLES
    estimate = stats.estimate_similarity([x], [y, z], groups=GROUPS, tile=tile)
    expected = without_each_group(
        lambda x, *ys, groups: stats.similarity_matrix([x], ys, groups=groups), GROUPS, *SAMPLES
    )
    close(estimate.left_out, expected)
    estimate = stats.estimate_dimension_dependence(y, groups=GROUPS, tile=tile)
    close(estimate.left_out, without_each_group(stats.dimension_dependence, GROUPS, y))


@pytest.mark.parametrize("largest", [3, 12])
def test_neighbours_come_from_other_groups(largest):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(14), random.integers(1, largest + 1, 14)))
    x, y = (s[groups] + random.normal(size=s[groups].shape) / 3 for s in oracle.dependent(14)[:2])
    overlap = lambda x, y, groups: oracle.grouped_mutual_knn(groups, x, y, k=4)  # noqa: E731
    how = {"measure": "mutual_knn", "k": 4, "groups": groups}
    estimate = stats.estimate_similarity([x], [y], **how)[0, 0]
    for value in (
        estimate.value,
        stats.similarity_matrix([x], [y], **how),
        stats.similarity_test([x], [y], **how).statistic,
    ):
        close(value, overlap(x, y, groups))
    close(estimate.left_out, without_each_group(overlap, groups, x, y))


@pytest.mark.parametrize("measure", oracle.MEASURES)
@pytest.mark.parametrize("whole_matrices", [2**27, 0])
def test_permutations_move_whole_groups(measure, whole_matrices, monkeypatch):
    monkeypatch.setattr(_permutations, "_WHOLE_MATRIX_ENTRIES", whole_matrices)
    groups = np.repeat(np.arange(12), [2] * 6 + [3] * 6)
    x, y, z = oracle.dependent(30)
    test = stats.similarity_test([x], [y, z], measure, permutations=2, seed=5, groups=groups)
    generator = torch.Generator().manual_seed(5)
    for permuted in test.permuted:
        order = np.concatenate(
            [
                rows[torch.randperm(6, generator=generator)].ravel()
                for rows in (np.arange(12).reshape(6, 2), np.arange(12, 30).reshape(6, 3))
            ]
        )
        close(permuted, stats.similarity_matrix([x], [y[order], z[order]], measure, groups=groups))


def test_labels_of_any_kind_give_the_same_groups():
    x, y, _ = SAMPLES
    names = [f"photo {group}" for group in GROUPS]
    expected = stats.distance_correlation_sq(x, y, groups=GROUPS)
    for labels in (
        names,
        pd.Series(names, index=range(50, 68)),
        pd.Categorical(names),
        torch.tensor(GROUPS) / 2,
        GROUPS[:, None] - 10**15,
    ):
        assert stats.distance_correlation_sq(x, y, groups=labels) == expected
    assert stats.distance_correlation_sq(x, y, groups=range(18)) == stats.distance_correlation_sq(x, y)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (GROUPS[1:], "each of the 18 rows"),
        ("photo", "single value"),
        ([None, *GROUPS[1:]], "no label for 1"),
        (GROUPS % 3, "3 groups.*at least 4"),
    ],
)
def test_unusable_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        stats.distance_correlation_sq(*SAMPLES[:2], groups=groups)


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_the_rows_shares_add_up(groups):
    x, y, z = SAMPLES
    shares = stats.correlation_shares([x, z], y, groups=groups)
    close(shares.sum(dim=0), stats.similarity_matrix([x, z], [y], groups=groups)[:, 0])
    if groups is None:
        a, b = (oracle.u_centred(oracle.distances(sample)) for sample in (x, y))
        close(shares[:, 0], (a * b).sum(axis=1) / np.linalg.norm(a) / np.linalg.norm(b))


@pytest.mark.parametrize("measure", ["procrustes", "svcca", "pwcca", "rsa"])
def test_fitted_measures_take_one_row_of_each_group(measure):
    x, y, _ = oracle.dependent(30)
    rows = np.repeat(np.arange(30), np.arange(30) % 3 + 1)
    repeated = {"xs": [x[rows]], "ys": [y[rows]], "measure": measure, "groups": rows}
    test = stats.similarity_test(**repeated, permutations=19)
    close(test.statistic, stats.similarity_matrix([x], [y], measure))
    close(stats.shuffled_similarity(**repeated), test.permuted.mean(dim=0), 0.05)
    assert test.p_value == 0.05
    with pytest.raises(ValueError, match="no interval"):
        stats.estimate_similarity(**repeated)


def test_the_conditional_test_takes_groups():
    z, *noises = np.random.default_rng(0).normal(size=(3, 80))[:, np.arange(400) % 80]
    x, y, how = z + noises[0], z + noises[1], {"given": z, "groups": np.arange(400) % 80}
    test = stats.independence_test(x, y, 99, **how)
    assert test.p_value > 0.05 and test.method == "residual" and "Confounding" in test.assumptions
    assert stats.independence_test(x, y + 2 * x, 99, **how).p_value == 0.01


def clustered(random, sizes, d, rho, noise):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    x, other = (
        random.normal(size=(len(sizes), d))[groups] + noise * random.normal(size=(len(groups), d))
        for _ in "xy"
    )
    return x, rho * x + np.sqrt(1 - rho**2) * other, groups


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes", [[3] * 12, [1, 2, 4] * 6, range(1, 11)], ids=["equal", "unequal", "all different"]
)
def test_the_test_holds_its_level_and_has_power(sizes):
    random = np.random.default_rng(0)

    def rejections(rho, trials):
        cases = (clustered(random, list(sizes), 8, rho, 0.3) for _ in range(trials))
        return np.mean(
            [
                stats.independence_test(x, y, 39, seed, groups=groups).p_value <= 0.1
                for seed, (x, y, groups) in enumerate(cases)
            ]
        )

    assert 0.05 <= rejections(0, 200) <= 0.15
    assert rejections(0.8, 10) >= 0.9


def test_the_chi_square_test_counts_groups():
    x, y, _ = oracle.dependent(400)
    rows = np.repeat(np.arange(400), 3)
    test = stats.independence_test(x[rows], y[rows], groups=rows)
    assert test.method == "chi2"
    close(test.p_value.log(), stats.independence_test(x, y, method="chi2").p_value.log(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.2, 3])
def test_intervals_cover_the_population_value(noise):
    random, covered = np.random.default_rng(0), []
    for _ in range(60):  # ten independent pairs to a call
        x, y, groups = clustered(random, [1, 2, 3, 4] * 25, 10, 0.5, noise)
        low, high = stats.estimate_similarity(list(x.T), list(y.T), groups=groups).interval()
        covered.extend((low.diagonal() < 0.454127**2) & (high.diagonal() > 0.454127**2))
    assert 0.92 <= np.mean(covered) <= 0.98


def test_intervals_cover_zero_where_only_near_rows_of_a_group_are_alike():
    """Tokens of a text, or steps in time: the variance under independence is larger than for crops."""
    random, covered = np.random.default_rng(0), []
    for _ in range(6):  # 36 unrelated pairs to a call
        walks = lfilter([0.6], [1, -0.8], random.normal(size=(12, 12, 80, 4)), axis=2)[:, :, 30:]
        xs, ys = np.split(walks.reshape(12, 600, 4), 2)
        low, high = stats.estimate_similarity(list(xs), list(ys), groups=np.arange(600) // 50).interval()
        covered.extend(((low <= 0) & (high >= 0)).flatten())
    assert 0.93 <= np.mean(covered) < 1
